"""PyG transforms."""

from pygno.transforms.radius_graph import RadiusGraph

__all__ = ["RadiusGraph"]
