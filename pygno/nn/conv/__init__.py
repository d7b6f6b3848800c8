"""Local convolutions."""
