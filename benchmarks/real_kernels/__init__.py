"""Kernels that other people wrote, each tested as its author would."""
