"""`backend="gradsan"`."""
