"""Reads the tensors out of PyTorch's files, and runs none of the code that those name."""
