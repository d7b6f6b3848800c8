"""PyG transforms that keep the quadrature weights true."""

from pygno.transforms.boundary import AddBoundaryDistance, AddBoundaryMask, AddNormals
from pygno.transforms.coordinates import NormalizeCoordinates, Rotate, Scale
from pygno.transforms.extraction import ExtractBoundary, ExtractRegion
from pygno.transforms.fields import CellsToPoints, SelectFields
from pygno.transforms.queries import AddQueries, LatentGrid
from pygno.transforms.radius_graph import RadiusGraph
from pygno.transforms.refine import Refine
from pygno.transforms.sampling import Coarsen, Subsample
from pygno.transforms.weights import ComputeWeights

__all__ = [
    "AddBoundaryDistance",
    "AddBoundaryMask",
    "AddNormals",
    "AddQueries",
    "CellsToPoints",
    "Coarsen",
    "ComputeWeights",
    "ExtractBoundary",
    "ExtractRegion",
    "LatentGrid",
    "NormalizeCoordinates",
    "RadiusGraph",
    "Refine",
    "Rotate",
    "Scale",
    "SelectFields",
    "Subsample",
]
