"""The two front ends, `OpTest` and `check`. Each only builds a case for the engine."""
