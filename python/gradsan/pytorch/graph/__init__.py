"""The compiler's graphs, copied for the C library."""
