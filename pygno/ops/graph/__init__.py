"""The radius search, and sums over the rows of its graph."""
