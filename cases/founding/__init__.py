"""The six ops that the engine began with, at full size: a quick first run."""
