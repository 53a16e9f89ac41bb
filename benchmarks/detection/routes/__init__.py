"""Faults that show only in forward mode, under vmap, in compiled code or on extreme values."""
