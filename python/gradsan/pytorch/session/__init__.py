"""One Session runs the checks; a policy says when, and hears what they find."""
