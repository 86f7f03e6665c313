"""Training a case, for `gradsan converge`."""
