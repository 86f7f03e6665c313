"""The searches for a cause."""
