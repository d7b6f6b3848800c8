"""The random points that each training step reads."""
