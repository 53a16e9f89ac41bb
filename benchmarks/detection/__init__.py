"""Planted faults and correct code, run through optest and its peers. docs/detection.md gives the method."""
