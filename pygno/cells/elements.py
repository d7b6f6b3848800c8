"""The table of every kind of cell, under meshio's name and VTK's number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pygno.cells.lattices import CORNERS, gmsh_lattice, grid_lattice, node_numbers, vtk_lattice

# Equally spaced nodes of a higher order are too ill-conditioned to use, and Gmsh writes none.
_MAX_ORDER = 10
# The dimension and the fewest nodes of the shapes that have no reference cell.
_FREE = {
    "polyvertex": (0, 1),
    "polyline": (1, 2),
    "triangle_strip": (2, 3),
    "polygon": (2, 3),
    "polyhedron": (3, 16),
}
_LAGRANGE = {
    "line": ("VTK_LAGRANGE_CURVE", 68),
    "triangle": ("VTK_LAGRANGE_TRIANGLE", 69),
    "quad": ("VTK_LAGRANGE_QUADRILATERAL", 70),
    "tetra": ("VTK_LAGRANGE_TETRAHEDRON", 71),
    "hexahedron": ("VTK_LAGRANGE_HEXAHEDRON", 72),
    "wedge": ("VTK_LAGRANGE_WEDGE", 73),
}


@dataclass(frozen=True)
class Element:
    """A kind of cell.

    Attributes:
        shape: The name of the linear cell that has its corners, or of a free shape.
        number: VTK's cell type.
        nodes: How many nodes it has. Zero for a ragged kind, whose cells differ in that.
        order: The degree of its edges.
        layout: The order of its nodes. Serendipity cells stop before the faces.
    """

    shape: str
    number: int
    nodes: int = 0
    order: int = 1
    layout: Callable[[str, int], np.ndarray] = vtk_lattice

    @property
    def is_free(self) -> bool:
        """Whether it has no reference cell, as a polygon has none."""
        return self.shape in _FREE

    @property
    def dim(self) -> int:
        return _FREE[self.shape][0] if self.is_free else CORNERS[self.shape].shape[1]

    @cached_property
    def lattice(self) -> np.ndarray:
        """The reference coordinates of its nodes times its order, ``[k, dim]``."""
        return self.layout(self.shape, self.order)[: self.nodes]

    @cached_property
    def is_complete(self) -> bool:
        """Whether it has a node at every point of its lattice."""
        return self.nodes == _count(self.shape, self.order)

    @cached_property
    def to_vtk(self) -> np.ndarray | None:
        """The columns that put its nodes in VTK's order, if they are not so already."""
        if self.layout is not gmsh_lattice:
            return None
        return node_numbers(vtk_lattice(self.shape, self.order), self.lattice)


class _Table(dict[str, Element]):
    """Also holds ``"polygon5"`` and the like: the cells of a ragged kind that have one size."""

    def __missing__(self, name: str) -> Element:
        family = name.rstrip("0123456789")
        if family == name or family not in self or self[family].nodes:
            raise KeyError(name)
        ragged, nodes = self[family], int(name.removeprefix(family))
        if ragged.is_free and nodes >= _FREE[family][1]:
            return Element(family, ragged.number, nodes)
        for order in range(1, 0 if ragged.is_free else _MAX_ORDER + 1):
            if _count(ragged.shape, order) == nodes:
                return Element(ragged.shape, ragged.number, nodes, order)
        raise ValueError(f"a {family} cell cannot have {nodes} nodes.")


def _count(shape: str, order: int) -> int:
    """The number of points in a shape's lattice."""
    n = order + 1
    triangle = n * (n + 1) // 2
    counts = {"triangle": triangle, "wedge": triangle * n, "tetra": triangle * (n + 2) // 3}
    counts["pyramid"] = triangle * (2 * n + 1) // 3
    return counts.get(shape, n ** CORNERS[shape].shape[1])


ELEMENTS = _Table(
    vertex=Element("vertex", 1, 1),
    line=Element("line", 3, 2),
    triangle=Element("triangle", 5, 3),
    quad=Element("quad", 9, 4),
    tetra=Element("tetra", 10, 4),
    hexahedron=Element("hexahedron", 12, 8),
    wedge=Element("wedge", 13, 6),
    pyramid=Element("pyramid", 14, 5),
    pixel=Element("quad", 8, 4, layout=grid_lattice),
    voxel=Element("hexahedron", 11, 8, layout=grid_lattice),
    polyvertex=Element("polyvertex", 2),
    polyline=Element("polyline", 4),
    triangle_strip=Element("triangle_strip", 6),
    polygon=Element("polygon", 7),
    polyhedron=Element("polyhedron", 42),
    line3=Element("line", 21, 3, order=2),
    triangle6=Element("triangle", 22, 6, order=2),
    quad8=Element("quad", 23, 8, order=2),
    quad9=Element("quad", 28, 9, order=2),
    tetra10=Element("tetra", 24, 10, order=2),
    hexahedron20=Element("hexahedron", 25, 20, order=2),
    hexahedron27=Element("hexahedron", 29, 27, order=2),
    wedge15=Element("wedge", 26, 15, order=2),
    wedge18=Element("wedge", 32, 18, order=2),
    pyramid13=Element("pyramid", 27, 13, order=2),
    pyramid14=Element("pyramid", 74, 14, order=2),
    line4=Element("line", 35, 4, order=3),
)
for _shape, (_family, _number) in _LAGRANGE.items():
    ELEMENTS[_family] = Element(_shape, _number)
    # From the third order on, meshio's names stand for Gmsh's node order.
    for _order in range(3, _MAX_ORDER + 1):
        _nodes = _count(_shape, _order)
        _element = Element(_shape, _number, _nodes, _order, gmsh_lattice)
        ELEMENTS.setdefault(f"{_shape}{_nodes}", _element)

CELL_TYPES = {name: element.number for name, element in ELEMENTS.items()}
_NAMES = {(element.number, element.nodes): name for name, element in ELEMENTS.items()}


def block_name(number: int, nodes: int) -> str:
    """The key in ``ELEMENTS`` of the cells with this VTK type and size, which must exist."""
    if nodes and (number, nodes) in _NAMES:
        return _NAMES[number, nodes]
    if (number, 0) in _NAMES:
        name = f"{_NAMES[number, 0]}{nodes}"
        ELEMENTS[name]  # refuses a size that this kind cannot have
        return name
    for name, element in ELEMENTS.items():
        if element.number == number:
            raise ValueError(f"a {name} cell does not have {element.nodes} nodes but {nodes}.")
    raise ValueError(unsupported(f"VTK type {number}"))


def family_name(name: str) -> str:
    """The public name of a block: ``"polygon"`` for ``"polygon5"``, and most names themselves."""
    return name if name in ELEMENTS else name.rstrip("0123456789")


def from_gmsh_order(name: str) -> np.ndarray:
    """The columns that turn cells as a Gmsh file lists them into cells of this name."""
    element = ELEMENTS[name]
    if element.order == 1:
        return np.arange(element.nodes)
    return node_numbers(element.lattice, gmsh_lattice(element.shape, element.order))


def unsupported(kind: str) -> str:
    """The message for a kind of cell that is not in the table."""
    return (
        f"{kind} cells are not supported. Use linear, quadratic or Lagrange cells under meshio's "
        "names (triangle, quad8, tetra20, ...), polylines, strips, polygons or polyhedra."
    )
