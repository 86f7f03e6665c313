"""Copying, keeping and comparing tensors."""
