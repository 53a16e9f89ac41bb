"""The inputs of a case: their specs, the samples drawn from them, and the probes."""
