"""Quadrature weights for samples that come without them."""

import inspect
from typing import Any

from torch_geometric.data import Data

from pygno.mesh.attributes import key_of, pos_of
from pygno.mesh.cells import dim_of, domain_of
from pygno.quadrature.cells.weights import cell_weights
from pygno.quadrature.constructors import from_points
from pygno.transforms.transform import Transform


class ComputeWeights(Transform):
    """Set ``quad_weight`` from the sample's cells, its ``face``, or else its points.

    Args:
        quadrature: A rule of :func:`pygno.from_points`, to use in spite of any cells. By default
            a cloud gets ``"delaunay"``, which fills its convex hull; points on a curved surface
            need ``"surface"``.
        **options: For that rule. ``density`` may be the name of a field.
    """

    def __init__(self, quadrature: str | None = None, **options: Any) -> None:
        # A mesh does not use the options, so a misspelt one would never be noticed.
        inspect.signature(from_points).bind(None, quadrature, **options)
        self.quadrature, self.options = quadrature, options

    def forward(self, data: Data) -> Data:
        pos = pos_of(data)
        if self.quadrature is None and dim_of(data):
            data.quad_weight = cell_weights(pos, domain_of(data)).to(pos.dtype)
            return data
        options = dict(self.options)
        if isinstance(options.get("density"), str):
            options["density"] = data[key_of(data, options["density"])]
        data.quad_weight = from_points(pos, self.quadrature or "delaunay", **options).quad_weight
        return data
