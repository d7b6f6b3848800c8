"""How far a surrogate can be trusted."""
