"""Fewer points with the same integrals, on a lattice that is fixed in space."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.ops.chunking import in_blocks
from pygno.ops.dtypes import floating_dtype
from pygno.ops.graph.csr import ptr_of
from pygno.ops.graph.sparse import SparseMatrices


class Coarsening(NamedTuple):
    """``k`` coarse points, sorted by sample and cell, and how ``n`` fine ones make them up.

    Attributes:
        pos: The centre of mass of each cell's points, ``[k, d]``.
        quad_weight: The sum of their weights, ``[k]``.
        batch: Their sample, ``[k]``.
        cluster: The coarse point of each fine one, ``[n]``.
        share: Each fine point's fraction of its cell's weight, ``[n]``, in float64.
    """

    pos: Tensor
    quad_weight: Tensor
    batch: Tensor
    cluster: Tensor
    share: Tensor

    def mean(self, x: Tensor) -> Tensor:
        """Each cell's weighted mean of ``[..., n, c]``, ``[..., k, c]``. It keeps the integral."""
        return _mean(x, self.share, self.cluster, len(self.pos))

    def common(self, x: Tensor) -> Tensor:
        """From ``[n, ...]`` to ``[k, ...]``, for what is the same throughout each cell."""
        return x.new_empty(len(self.pos), *x.shape[1:]).index_copy_(0, self.cluster, x)


def coarsen(
    pos: Tensor, quad_weight: Tensor, size: float | Sequence[float], batch: Tensor | None = None
) -> Coarsening:
    r"""One point for each cell :math:`[ih, (i + 1)h)` of a lattice that holds any of a sample's.

    The coarse rule is exact for linear functions wherever the fine one is, so it adds an error of
    :math:`O(h^2)`. The result is differentiable in ``pos`` and ``quad_weight``. A cell whose
    points all weigh nothing gives their plain mean, again with no weight.

    Args:
        pos: Coordinates, ``[n, d]``.
        quad_weight: Quadrature weights, ``[n]``.
        size: The side :math:`h` of a cell, for all axes or for each.
        batch: The sample that each point belongs to, ``[n]``.
    """
    batch = checked_batch(pos, quad_weight, batch)
    return merge(pos, quad_weight, batch, lattice_cell(pos, size))


def merge(pos: Tensor, quad_weight: Tensor, batch: Tensor, cell: Tensor) -> Coarsening:
    """One point for those of a sample that have the same row of integers in ``cell``."""
    cluster = _rank(torch.column_stack([batch, cell]))
    count = cluster.bincount()
    weight = quad_weight.double()
    total = weight.new_zeros(len(count)).index_add(0, cluster, weight)
    weighty = total > 0
    share = torch.where(weighty[cluster], weight, 1) / torch.where(weighty, total, count)[cluster]
    return Coarsening(
        _mean(pos, share, cluster, len(count)),
        total.to(torch.result_type(quad_weight, 1.0)),
        batch.new_empty(len(count)).scatter(0, cluster, batch),
        cluster,
        share,
    )


class Spreading(NamedTuple):
    """``k`` nodes of a lattice, sorted by sample, and how ``n`` points are shared among them.

    Attributes:
        pos: The nodes that got any weight, ``[k, d]``.
        quad_weight: What they got, ``[k]``.
        batch: Their sample, ``[k]``.
        means: The matrix ``[k, n]`` that takes each node's weighted mean.
    """

    pos: Tensor
    quad_weight: Tensor
    batch: Tensor
    means: SparseMatrices


def spread(
    pos: Tensor,
    quad_weight: Tensor,
    size: Sequence[float],
    batch: Tensor | None,
    period: Sequence[float] | None,
    dtype: torch.dtype,
) -> Spreading:
    """Shares each point among the corners of its cell, by multilinear interpolation's weights.

    On a periodic axis the side of a cell becomes the nearest that divides the period.
    """
    batch, periods = checked_batch(pos, quad_weight, batch), period or [0.0] * len(size)
    counts = [p and max(1, round(p / h)) for p, h in zip(periods, size, strict=True)]
    size = [p / count if p else h for p, count, h in zip(periods, counts, size, strict=True)]
    side, cell = pos.new_tensor(size, dtype=torch.float64), lattice_cell(pos, size)
    step = cell.new_tensor([*itertools.product((0, 1), repeat=len(size))])
    fraction = (pos.double() / side - cell).unsqueeze(1)
    part = (
        torch.where(step == 1, fraction, 1 - fraction).prod(-1) * quad_weight[:, None]
    ).flatten()

    (used,) = (part > 0).nonzero(as_tuple=True)
    point, corner = used // len(step), (cell.unsqueeze(1) + step).flatten(0, 1)[used]
    for axis, count in enumerate(counts):
        if count:
            corner[:, axis] %= count
    node, order = _rank(torch.column_stack([batch[point], corner])).sort(stable=True)
    ptr, part = ptr_of(node, int(node[-1]) + 1 if len(node) else 0), part[used[order]]
    total, first = part.new_zeros(len(ptr) - 1).index_add(0, node, part), order[ptr[:-1]]
    return Spreading(
        (corner[first] * side).to(floating_dtype(pos)),
        total.to(floating_dtype(quad_weight)),
        batch[point[first]],
        SparseMatrices(ptr, point[order], [(part / total[node]).to(dtype)], len(pos)),
    )


def checked_batch(pos: Tensor, quad_weight: Tensor, batch: Tensor | None) -> Tensor:
    batch = pos.new_zeros(len(pos), dtype=torch.long) if batch is None else batch
    if pos.dim() != 2 or quad_weight.shape != (len(pos),) or batch.shape != (len(pos),):
        raise ValueError(
            "pos must be [n, d], and quad_weight and batch [n], but they are "
            f"{list(pos.shape)}, {list(quad_weight.shape)} and {list(batch.shape)}."
        )
    if not (quad_weight.isfinite() & (quad_weight >= 0)).all():
        raise ValueError("quad_weight must be finite and not negative.")
    return batch


def _mean(x: Tensor, share: Tensor, cluster: Tensor, k: int) -> Tensor:
    shape = *x.shape[:-2], k, x.size(-1)
    mean = x.new_zeros(shape, dtype=torch.promote_types(x.dtype, share.dtype))
    for part, weight, row in in_blocks(x, share.unsqueeze(1), cluster.unsqueeze(1)):
        # A point without weight has no influence, even if its value is NaN.
        terms = weight * part.masked_fill((weight == 0) & ~part.isfinite(), 0)
        mean.index_add_(-2, row[:, 0], terms)
    return mean.to(torch.result_type(x, 1.0))


def lattice_cell(pos: Tensor, size: float | Sequence[float]) -> Tensor:
    side = torch.as_tensor(size, dtype=torch.float64, device=pos.device)
    if side.shape not in ((), (pos.size(1),)) or not (side.isfinite() & (side > 0)).all():
        raise ValueError(f"size must be one positive number or {pos.size(1)}, not {size!r}.")
    cell = (pos.detach().double() / side).floor()
    if not (cell.abs() < 2**53).all():
        raise ValueError(f"pos must be finite, and within 2**53 cells of size {size!r} of zero.")
    return cell.long()


def _rank(rows: Tensor) -> Tensor:
    """The place of each row ``[n, k]`` among the distinct rows, in lexicographic order."""
    if not len(rows):
        return rows[:, 0]
    rows = rows - rows.amin(0)
    radix = (rows.amax(0) + 1).tolist()
    if math.prod(radix) >= 2**63:
        return rows.unique(dim=0, return_inverse=True)[1]
    # Sorting numbers is many times faster than sorting rows.
    stride = rows.new_tensor([math.prod(radix[axis + 1 :]) for axis in range(len(radix))])
    return (rows * stride).sum(1).unique(return_inverse=True)[1]
