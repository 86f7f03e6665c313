"""The commands on a training script, in place of a case."""
