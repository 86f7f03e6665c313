"""The calls that compiled backward passes make of PyTorch's own kernels."""
