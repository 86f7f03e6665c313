"""Second derivatives: whether a backward pass that is differentiated has the slope it claims."""
