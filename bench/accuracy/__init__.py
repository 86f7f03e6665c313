"""Faults found and false alarms."""
