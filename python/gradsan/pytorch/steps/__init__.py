"""The `step` check: what becomes of the gradients between backward and the update."""
