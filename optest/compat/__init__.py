"""The test interfaces of other projects, on top of the same checks and records."""
