"""The only code that touches the private interfaces of PyTorch. All of it is private."""
