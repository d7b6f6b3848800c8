"""Pictures of fields. Matplotlib is loaded only when one is drawn."""

from pygno.plotting.plot import plot

__all__ = ["plot"]
