"""The `operator` check: each distinct call of eager code, against float64 and its own slopes."""
