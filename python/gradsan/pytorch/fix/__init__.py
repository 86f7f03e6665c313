"""Cures: which there are, whether they work and what they cost."""
