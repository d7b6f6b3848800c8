"""Data sets that are computed and not read."""
