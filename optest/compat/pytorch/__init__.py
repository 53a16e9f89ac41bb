"""The suite that `--opinfo` runs, and the faults that it shows."""
