"""What every layer shares, and that needs neither C nor PyTorch."""
