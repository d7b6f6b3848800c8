"""What is wrong with a mesh: the nodes, cells and fields that would spoil a model's input."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import blocks
from pygno.data import MeshData
from pygno.mesh.attributes import patch_masks
from pygno.mesh.cells import cells_of, dim_of, select_cells, used_nodes
from pygno.mesh.inversion import inverted_and_folded
from pygno.quadrature.cells.weights import cell_shares, distinct

# Coordinates of a cell that is flat, or of nodes that coincide, differ by this much of their size.
_ROUNDING = 1e-14
_EXAMPLES = 5


@dataclass(frozen=True)
class Problem:
    """One kind of fault.

    Attributes:
        kind: Its name, for scripts.
        count: How many nodes or cells have it.
        first: The numbers of the first few, counted from zero.
        message: What it is and what follows from it, in words.
    """

    kind: str
    count: int
    first: list[int]
    message: str


def diagnose(data: MeshData) -> list[Problem]:
    """The faults of one mesh or cloud, as ``pygno info`` lists them.

    Only the cells of the highest dimension are judged.
    """
    data = copy.copy(data).cpu()
    found = [*(_in_cells(data) if dim_of(data) else ()), *_in_fields(data), _in_float32(data)]
    return [problem for problem in found if problem.count]


def _problem(kind: str, mask: Tensor, noun: str, what: str) -> Problem:
    count, first = int(mask.sum()), mask.nonzero().flatten()[:_EXAMPLES].tolist()
    listed = ", ".join(map(str, first)) + ", ..." * (count > _EXAMPLES)
    return Problem(kind, count, first, f"{count:,} {noun}{'s' * (count != 1)} ({listed}): {what}")


def _in_cells(data: MeshData) -> Iterator[Problem]:
    pos, cells, dim = data.pos.double(), cells_of(data), dim_of(data)
    unused = torch.ones(len(pos), dtype=torch.bool)
    repeated, flat, inverted, folded = torch.zeros(4, len(cells.size), dtype=torch.bool)
    proper, numbers = {}, []
    for name, rows, index in blocks(cells):
        if ELEMENTS[name].dim == dim:
            unused[index] = False
            repeated[rows] = ~distinct(index, ELEMENTS[name])
            flat[rows] = _is_flat(pos, name, index)
            if (keep := ~(repeated | flat)[rows]).any():
                proper[name] = index[keep]
                numbers.append(rows[keep])
    if proper and dim > 1:
        rows = torch.cat(numbers)
        inverted[rows], folded[rows] = inverted_and_folded(pos, proper)

    measure = ("length", "area", "volume")[dim - 1]
    way = "inside out" if dim == 3 else "the other way round from the rest"
    yield _problem("unused_nodes", unused, "unused node", "in no cell of the domain; weight 0.")
    yield _problem("degenerate_cells", flat, "degenerate cell", f"no {measure}.")
    yield _problem(
        "inverted_cells", inverted, "inverted cell", f"listed {way}, which the weights ignore."
    )
    yield _problem(
        "folded_cells", folded, "folded cell", "an overlap, which makes the weights wrong."
    )
    yield _problem("repeated_cells", repeated, "repeated cell", "left out of the weights.")


def _is_flat(pos: Tensor, name: str, index: Tensor) -> Tensor:
    """Which cells are no thicker than the rounding of their coordinates, ``[m]``."""
    flat, coordinates = [], pos.T.contiguous()
    for nodes, share in cell_shares(coordinates, name, index, positive=False):
        low, high = coordinates[:, nodes].aminmax(dim=1)
        width, size = (high - low).amax(0), torch.maximum(high, -low).amax(0)
        flat.append(share.sum(0) <= _ROUNDING * size * width ** (ELEMENTS[name].dim - 1))
    return torch.cat(flat)


def _in_fields(data: MeshData) -> Iterator[Problem]:
    faces = list(patch_masks(data).values())
    nodes = [used_nodes(select_cells(cells_of(data), mask), len(data.pos)) for mask in faces]
    places = ("node", data.point_fields(), nodes), ("cell", data.cell_fields(), faces)
    for noun, fields, patches in places:
        for name, value in fields.items():
            bad = ~value.isfinite().unsqueeze(-1).flatten(1).all(1)
            if patches and not bad.all():
                bad &= ~_is_absent(bad, patches)
            yield _problem("non_finite_field", bad, noun, f"NaN or infinity in {name!r}.")


def _is_absent(bad: Tensor, patches: list[Tensor]) -> Tensor:
    """NaN on all of a patch, or on all but the patches, only says that a field is not there."""
    parts = [*patches, ~torch.stack(patches).any(0)]
    return torch.stack([part & bad[part].all() for part in parts]).any(0)


def _in_float32(data: MeshData) -> Problem:
    """Nodes that rounding moves by 1 % of the way to the next, or by 0.01 % of the extent."""
    pos = data.pos.double()
    low, high = pos.aminmax(dim=0)
    extent, centred = (high - low).max(), pos - (low + high) / 2
    places, place = centred.unique(dim=0, return_inverse=True)
    distance = torch.from_numpy(KDTree(places.numpy()).query(places.numpy(), [2])[0])[place, 0]
    # Twins along a seam stand for one point, and may as well merge.
    spacing = distance.where(distance > 1e-10 * extent, torch.inf)
    allowed = (spacing / 100).clamp(max=1e-4 * extent if extent else torch.inf)
    moved, still = ((p.float().double() - p).abs().amax(1) > allowed for p in (pos, centred))
    remedy = "dtype=torch.float64" if still.any() else "center=True or dtype=torch.float64"
    return _problem(
        "float32", moved, "node", f"coordinates too large for float32. Read with {remedy}."
    )
