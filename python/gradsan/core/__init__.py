"""The binding to the C library, a module for each part of it."""
