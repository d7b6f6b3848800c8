"""The samples of a batch, grouped by the dimension of their cells."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from pygno.cells.elements import ELEMENTS
from pygno.cells.storage import Cells, split_cells
from pygno.ops.graph.geometry import Balls, split_batch
from pygno.quadrature.inputs import as_cells, check_nodes


class Part(NamedTuple):
    """Some samples of a batch whose cells have one dimension, or which have none.

    Attributes:
        balls: All the batch's points, detached and on the CPU as everything here is.
        cells: The cells of the samples' domains, by kind.
        samples: For each sample, the sources that count and the queries.
        is_at_nodes: Whether the queries are the sources.
    """

    balls: Balls
    cells: dict[str, Tensor]
    samples: list[tuple[Tensor, Tensor]]
    is_at_nodes: bool

    @property
    def queries(self) -> Tensor:
        return torch.cat([queries for _, queries in self.samples])

    def tree(self, sources: Tensor) -> KDTree:
        points, period = self.balls.source_pos[sources].numpy(), self.balls.period
        if period is not None:
            lengths = np.array(period)
            for _ in range(2):  # The remainder of a tiny negative number is the period itself.
                points = np.where(lengths > 0, points % np.where(lengths > 0, lengths, 1), points)
        return KDTree(points, boxsize=period, balanced_tree=False, compact_nodes=False)

    def nearest(self, tree: KDTree, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The distances and the rows of the tree, ``[queries, k]``."""
        points = self.balls.query_pos[queries].numpy()
        distance, row = tree.query(points, range(1, k + 1), workers=torch.get_num_threads())
        return torch.from_numpy(distance), torch.from_numpy(row)


def parts_of(data: Data, balls: Balls, query_batch: Tensor | None, is_at_nodes: bool) -> list[Part]:
    """The samples that have both sources and queries."""
    batch: Any = data.batch if is_at_nodes else (data.batch, query_batch)
    if not is_at_nodes and (data.batch is None) != (query_batch is None):
        raise ValueError("pass query_batch if data is a batch, and only then.")
    source_batch, query_batch = (part.cpu() for part in split_batch(batch, balls))
    if any(
        (part.diff(prepend=part.new_zeros(1)) < 0).any() for part in (source_batch, query_batch)
    ):
        raise ValueError("batch is not sorted, or is negative. Order the points by sample.")
    count = 1 + max([0, *source_batch[-1:].tolist(), *query_batch[-1:].tolist()])
    cells, dim = _cells(data), source_batch.new_zeros(count)
    for name, index in sorted(cells.items(), key=lambda block: ELEMENTS[block[0]].dim):
        dim[source_batch[index[:, 0]]] = ELEMENTS[name].dim
    weight = data.quad_weight.cpu() if "quad_weight" in data else torch.ones_like(source_batch)
    is_read = (dim[source_batch] == 0) & (weight != 0)
    for name, index in cells.items():
        cells[name] = index[dim[source_batch[index[:, 0]]].clamp(min=1) == ELEMENTS[name].dim]
        is_read[cells[name]] = True
    sources = (
        is_read.nonzero().squeeze(1).split(source_batch[is_read].bincount(minlength=count).tolist())
    )
    queries = torch.arange(len(query_batch)).split(query_batch.bincount(minlength=count).tolist())
    plain = balls._replace(
        source_pos=balls.source_pos.detach().cpu(), query_pos=balls.query_pos.detach().cpu()
    )
    parts = []
    for k in dim.unique().tolist():
        own = {name: x for name, x in cells.items() if ELEMENTS[name].dim == k and len(x)}
        samples = zip(sources, queries, dim.tolist(), strict=True)
        if chosen := [(s, q) for s, q, d in samples if d == k and len(s) and len(q)]:
            parts.append(Part(plain, own, chosen, is_at_nodes))
    return parts


def _cells(data: Data) -> dict[str, Tensor]:
    """The cells of all samples on the CPU. A plain ``Data`` has those in its ``face``."""
    if "cell_type" in data and len(data.cell_type):
        cells = Cells(data.cell_index.cpu(), data.cell_size.cpu(), data.cell_type.cpu())
    elif "face" in data and len(data.face) == 3:
        cells = as_cells([("triangle", data.face.T.cpu())])
    else:
        return {}
    check_nodes(cells, len(data.pos))
    return split_cells(*cells)
