"""Inside one launch of a script: its conditions, and the record of its steps."""
