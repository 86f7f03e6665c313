"""The part of each command that needs Python. Private: the executable calls `main(job)`."""
