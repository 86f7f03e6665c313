"""What the experiments in C ask of a case: checking, timing and training its variants."""
