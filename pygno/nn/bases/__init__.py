"""Finite families of functions, in which encoders and decoders expand."""
