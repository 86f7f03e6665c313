"""A graph as standalone source, for dumps and reproducers."""
