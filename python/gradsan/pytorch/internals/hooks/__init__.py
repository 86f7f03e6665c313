"""Hooks that stay for as long as the process lives."""
