"""The reference's radius search: the cell list, scanned in plain torch on any device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pygno.ops.graph.cell_list import CellList
from pygno.ops.graph.csr import ptr_of

# The pairs that are tested at a time. A GPU needs more to hide its launches.
_PAIRS, _GPU_PAIRS = 2**18, 2**23


class TorchCellList(CellList):
    def count(self, limit: int) -> Tensor:
        count, total = torch.zeros_like(self.queries.index), 0
        for queries, row, _ in self._neighbors():
            count[queries] = ptr_of(row, len(queries)).diff()
            if (total := total + len(row)) > limit:
                break
        return count

    def fill(self, ptr: Tensor, source: Tensor, query: Tensor | None) -> None:
        sources = len(self.sources.index)
        for queries, row, found in self._neighbors():
            shift = ptr[queries] - ptr_of(row, len(queries))[:-1]
            edge = shift[row] + torch.arange(len(row), device=row.device)
            source[edge] = (row * sources + self.sources.index[found]).sort().values % sources
            if query is not None:
                query[edge] = queries[row]

    def _neighbors(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Some queries; and for each of their edges, its place among them and among the sources."""
        pos = self.balls.source_pos[self.sources.index]
        pairs = _PAIRS if pos.is_cpu else _GPU_PAIRS
        for key, index in zip(*(part.split(pairs // 32) for part in self.queries), strict=True):
            cells = self._adjacent(key)
            first = torch.searchsorted(self.sources.key, cells)
            count = torch.searchsorted(self.sources.key, cells, right=True) - first
            block = count.sum(1).cumsum(0) // pairs
            sizes = block.unique_consecutive(return_counts=True)[1].tolist()
            for queries, *ranges in zip(
                *(x.split(sizes) for x in (index, first, count)), strict=True
            ):
                row, source = _listed(*ranges)
                balls = self.balls._replace(source_pos=pos, query_pos=self.balls.query_pos[queries])
                (inside,) = balls.contains(balls.offsets(source, row)).nonzero(as_tuple=True)
                yield queries, row[inside], source[inside]

    def _adjacent(self, key: Tensor) -> Tensor:
        """The keys of each cell and of those around it, ``[m, 3 ** axes]``."""
        keys, stride = key[:, None], 1
        for _, _, cells in reversed(self.axes):
            if cells > 1:
                own = key[:, None] // stride % cells
                step = (own + torch.arange(-1, 2, device=key.device)) % cells - own
                keys = (keys[:, :, None] + stride * step[:, None]).flatten(1)
            stride *= cells
        return keys


def _listed(first: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """For all members of some ranges ``[rows, k]``: the row, and the member."""
    owner = torch.repeat_interleave(count.flatten())
    shift = (first + count).flatten() - count.flatten().cumsum(0)
    row = torch.repeat_interleave(count.sum(1), output_size=len(owner))
    return row, shift.index_select(0, owner) + torch.arange(len(owner), device=owner.device)
