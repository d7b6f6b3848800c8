"""The arguments of the fused kernel integral."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pygno.ops.backends.tensor_cores import EXACT
from pygno.ops.graph.csr import Graph
from pygno.ops.graph.geometry import Balls
from pygno.ops.integral import jets
from pygno.ops.integral.reference import Quadrature

KINDS = ("scalar", "diagonal", "full")  # In the order of Contraction in csrc/kernels.h.


class Operands(NamedTuple):
    """Tensors are contiguous, and the geometry is float64."""

    features: Tensor  # [n, functions, c]
    parameters: Tensor  # each layer's [inputs + 1, outputs] matrix, bias last, end to end
    source_term: Tensor | None
    query_term: Tensor | None
    source_pos: Tensor
    query_pos: Tensor
    quad_weight: Tensor
    ptr: Tensor
    sources: Tensor
    consecutive: bool
    period: Sequence[float] | None
    radius: float | None
    mollifier: str | None
    normalize: bool
    widths: Sequence[int]
    kind: str
    precision: str = EXACT  # or that of the tensor cores
    order: int = 0  # Above 0 the output is a jet in the scaled offset, of a constant geometry.

    @property
    def differentiable(self) -> Sequence[Any]:
        return self[:DIFFERENTIABLE]

    @property
    def quadrature(self) -> Quadrature:
        graph = Graph(self.ptr, self.sources, self.consecutive)
        balls = Balls(self.source_pos, self.query_pos, self.period, self.radius)
        return Quadrature(graph, balls, self.quad_weight, self.mollifier, self.normalize)

    @property
    def out_channels(self) -> int:
        channels = self.features.shape[2]
        return self.widths[-1] // channels if self.kind == "full" else channels

    @property
    def streams(self) -> int:
        return len(jets.streams(self.query_pos.shape[1], self.order)) if self.order else 1

    def new_output(self) -> tuple[Tensor, Tensor]:
        """Zeros ``[m, streams * functions, out]``, and for the rows' factors ``[m, streams]``."""
        rows, functions = self.query_pos.shape[0], self.streams * self.features.shape[1]
        out = self.features.new_zeros(rows, functions, self.out_channels)
        return out, self.quad_weight.new_zeros(rows, self.streams)


DIFFERENTIABLE, TENSORS, GEOMETRY = 7, 9, slice(4, 7)  # Positions in Operands.
SCHEMA = (
    "Tensor features, Tensor parameters, Tensor? source_term, Tensor? query_term, "
    "Tensor source_pos, Tensor query_pos, Tensor quad_weight, Tensor ptr, Tensor sources, "
    "bool consecutive, float[]? period, float? radius, str? mollifier, bool normalize, "
    "SymInt[] widths, str kind, str precision, int order"
)
