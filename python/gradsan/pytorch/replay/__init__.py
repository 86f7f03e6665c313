"""Computing a recorded call again, at another precision."""
