"""The benchmark's second part: faults and correct code in PyTorch, given to optest through `optest.check`."""
