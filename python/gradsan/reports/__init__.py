"""Reports as Python objects, and on the console."""
