"""The checks. `table` lists them, and `facts` says what one gives."""
