"""The `kernel` check: hand-written backward passes against their own forward."""
