"""The parts of `gradsan repro`."""
