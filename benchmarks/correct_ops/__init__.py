"""Correct ops over many seeds, to count false alarms."""
