"""The catalogue: cases for the ops that frameworks decompose, on every backend that has them."""
