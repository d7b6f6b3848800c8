"""Samples that all lie on one mesh, as several functions on one geometry."""

from collections.abc import Iterable

from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.nn.conv.stencil import cells_of
from pygno.nn.geometry import Geometry, sample_sizes
from pygno.ops.graph.geometry import split
from pygno.ops.memo import Memo


def folded(x: Tensor, points: Geometry, memo: Memo | None = None) -> tuple[Tensor, Geometry]:
    """``x`` as ``[samples, n, c]`` if they share a mesh, or as it is. ``flatten`` undoes it."""
    if (mesh := _shared_mesh(points)) is None:
        return x, Geometry(
            points.pos, points.quad_weight, points.batch, mesh=points.mesh, _memo=memo
        )
    geometry = Geometry(mesh.pos, mesh.quad_weight, None, mesh=mesh, _memo=memo)
    return x.unflatten(0, (-1, len(mesh.pos))), geometry


def through_folded(
    blocks: Iterable[nn.Module], x: Tensor, points: Geometry, memo: Memo | None = None
) -> Tensor:
    x, points = folded(x, points, memo)
    return points.through(blocks, x).flatten(0, -2)


def _shared_mesh(points: Geometry) -> Data | None:
    """None also if a derivative must tell the samples apart, or if the layers must refuse them."""
    sizes, batch = sample_sizes(points), points.batch
    pos, weight = split(points.pos, "pos")[0], points.quad_weight
    if sizes is None or not isinstance(batch, Tensor) or pos.requires_grad or weight.requires_grad:
        return None
    n, is_sorted = int(sizes[0]), (batch.diff(prepend=batch.new_zeros(1)) >= 0).all()
    if len(batch) != len(pos) or not is_sorted or (sizes != n).any():
        return None
    first = {}
    for name, x in {"pos": pos.T, "quad_weight": weight, **cells_of(points.mesh, len(pos))}.items():
        if x.shape[-1] % len(sizes):
            return None
        copies = x % n if name in ("cell_index", "face") else x
        copies = copies.unflatten(-1, (len(sizes), x.shape[-1] // len(sizes)))
        if (copies != copies[..., :1, :]).any():
            return None
        first[name] = copies[..., 0, :]
    return Data(**first | {"pos": pos[:n]})
