"""Inside one side of `compare`: holding its weights still, and sketching its steps."""
