"""Numeric slopes of a function of a flat vector, each with its error."""
