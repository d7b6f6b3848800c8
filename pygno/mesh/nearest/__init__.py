"""The nearest point on a set of simplices."""
