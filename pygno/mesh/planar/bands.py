"""The outline of a planar body that was stored as an extruded surface."""

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import CELL_TYPES
from pygno.cells.storage import Cells
from pygno.data import MeshData
from pygno.mesh.attributes import drop
from pygno.mesh.cells import cells_of, components, in_domain, per_cell, replace_mesh
from pygno.mesh.planar.flattening import Flattened, NotPlanar

_TOLERANCE = 1e-6  # of the width


def flatten_band(data: Data) -> Flattened:
    """The curve of a surface that is extruded along z, or else along y or x. Lids are left out."""
    cells, pos = cells_of(data), data.pos.detach().double()
    for axis in (2, 1, 0):
        plane = [other for other in range(3) if other != axis]
        place = _places(pos[:, plane])
        low, high = pos[:, axis].aminmax()
        on_lids = [
            per_cell(cells, (pos[:, axis] - end).abs() <= _TOLERANCE * (high - low), torch.all)
            for end in (low, high)
        ]
        is_upright = in_domain(cells) & ~on_lids[0] & ~on_lids[1]
        owner, own = torch.repeat_interleave(cells.size), place[cells.nodes]
        first, last = (
            torch.zeros_like(cells.size).scatter_reduce(0, owner, own, end, include_self=False)
            for end in ("amin", "amax")
        )
        is_at_an_end = (own == first[owner]) | (own == last[owner])
        is_upright &= first != last
        if is_upright.any() and is_at_an_end[is_upright[owner]].all():
            break
    else:
        raise NotPlanar("the surface is no curve that was extruded along x, y or z.")

    (rows,) = is_upright.nonzero(as_tuple=True)
    segments, segment = torch.stack([first, last], 1)[rows].unique(dim=0, return_inverse=True)
    kept, ends = segments.unique(return_inverse=True)
    size = torch.full_like(ends[:, 0], 2)
    lines = Cells(ends.flatten(), size, torch.full_like(size, CELL_TYPES["line"]))
    parent = torch.zeros_like(size).scatter_reduce(0, segment, rows, "amin", include_self=False)

    mesh = MeshData.from_dict(data.to_dict())
    drop(mesh, "normal")
    replace_mesh(mesh, data.pos[kept][:, plane], lines, parent, lambda value: value[kept])
    if "origin" in mesh:
        mesh.origin = mesh.origin[:, plane]
    node = torch.full_like(place, -1).index_copy(0, kept, torch.arange(len(kept)).to(kept))
    return Flattened(
        mesh, node[place], torch.full_like(first, -1).index_copy(0, rows, segment), axis
    )


def _places(pos: Tensor) -> Tensor:
    """For each point, the lowest at the same place."""
    reach = _TOLERANCE * float((pos.amax(0) - pos.amin(0)).max())
    pairs = KDTree(pos.cpu().numpy()).query_pairs(reach, output_type="ndarray")
    return components(len(pos), *torch.from_numpy(pairs).to(pos.device).T)
