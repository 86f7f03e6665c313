"""The user's program: loading it, and running its steps from one state."""
