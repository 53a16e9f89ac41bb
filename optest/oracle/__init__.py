"""The truth about a function's derivatives, from its values alone, and comparison with it."""
