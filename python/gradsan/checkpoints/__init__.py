"""Finds where the tensors lie in PyTorch's files, and runs none of the code that those name.

The result is an index, which src/io/torch_index.h describes. C checks it and reads the values.
"""
