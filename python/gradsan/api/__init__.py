"""`check` and `watch`. Importing them does not import PyTorch."""
