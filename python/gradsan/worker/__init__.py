"""The supervised process, and the scripts and children that it starts."""
