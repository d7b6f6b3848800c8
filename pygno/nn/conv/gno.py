"""The graph neural operator layer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pygno.checks import check_choice, check_count
from pygno.nn.ball import BallLayer
from pygno.nn.conv.kernels import (
    BiasMLP,
    ConstantBias,
    Coordinates,
    Features,
    KernelMLP,
    KernelModule,
)
from pygno.nn.mollifier import MollifierLike
from pygno.ops.graph.geometry import Period
from pygno.ops.graph.search import MAX_EDGES
from pygno.ops.integral.operands import KINDS
from pygno.ops.integral.reference import Quadrature

KERNEL_INPUTS = ("source_pos", "source_x", "query_pos", "query_x")


class GNOConv(BallLayer):
    r"""The kernel integral of a graph neural operator (Li et al., 2020), with quadrature weights.

    .. math::
        g(y_j) = \sum_{|x_i - y_j| \le r} c_{ij} \, K\big(\tfrac{x_i - y_j}{r}, \dots\big) \,
        f(x_i) + b(y_j), \qquad c_{ij} = \Delta_i \, \varphi\big(\tfrac{|x_i - y_j|}{r}\big)

    These are equations 4, 8 and 11 of Berner et al. (arXiv 2506.10973). The sum is a quadrature
    over a ball fixed in space, so it converges as the mesh is refined.

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        dim: The number of coordinates.
        radius: :math:`r`, in the units of ``pos``. None integrates over the whole sample, at a
            cost quadratic in its size, and leaves the offset unscaled.
        hidden: The widths of the hidden layers of :math:`K` and :math:`b`, which use GELU.
        kernel: ``"scalar"``, ``"diagonal"`` or ``"full"``, the kind of matrix that :math:`K` is.
            The first two change the number of channels by a pointwise linear map. Or a module of
            your own from ``[E, inputs]`` to ``[E]``, ``[E, 1]``, ``[E, channels]`` or
            ``[E, out_channels, in_channels]``, which runs unfused.
        mollifier: :math:`\varphi`: a :class:`Mollifier`, or the name or function for one.
            It makes the output smooth in :math:`y` and the convergence second order.
        normalize: Divide the sum by :math:`\sum_i c_{ij}`, which keeps it of order one whatever
            the radius and units. An empty ball gives zero either way.
        period: One period for all axes, or one for each, with None on an open axis.
        kernel_inputs: What :math:`K` reads after the offset: any of ``"source_pos"``,
            ``"source_x"``, ``"query_pos"`` and ``"query_x"``. They come in that order.
        multiply: If False, integrate :math:`K` itself, a vector of ``out_channels``, instead of
            :math:`K f`. With ``"source_x"`` this is the general nonlinear form.
        bias: True learns a constant :math:`b`, and ``"mlp"`` a function of the position. Or a
            module of your own from ``[m, dim]`` to ``[m, out_channels]``.
        max_edges: The most edges that the layer's own search may find.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, ``pos`` is ``[n, dim]``, and ``quad_weight`` and
        ``batch`` are ``[n]``. The output is ``[..., m, out_channels]``, for ``m`` queries.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        radius: float | None,
        *,
        hidden: Sequence[int] = (64, 64),
        kernel: str | nn.Module = "diagonal",
        mollifier: MollifierLike = None,
        normalize: bool = True,
        period: Period = None,
        kernel_inputs: Sequence[str] = (),
        multiply: bool = True,
        bias: bool | str | nn.Module = False,
        max_edges: int = MAX_EDGES,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            dim,
            radius,
            mollifier=mollifier,
            normalize=normalize,
            period=period,
            max_edges=max_edges,
        )
        self.multiply = multiply
        names = [kernel_inputs] if isinstance(kernel_inputs, str) else kernel_inputs
        chosen = {check_choice(name, KERNEL_INPUTS, "kernel_inputs") for name in names}
        self.kernel_inputs = tuple(name for name in KERNEL_INPUTS if name in chosen)
        self.reads_queries = "query_x" in chosen
        if not isinstance(hidden, Sequence) or len(hidden) == 0:
            raise ValueError(f"hidden must list one width or more, as in (64, 64), not {hidden!r}.")
        hidden = [check_count(width, "each width in hidden") for width in hidden]

        # The layer's own networks respect the period. A user's module gets plain coordinates.
        self.coordinates = Coordinates([length or 0.0 for length in self.period or [0] * self.dim])
        self.lift: nn.Module = nn.Identity()
        self.project: nn.Module = nn.Identity()
        self.kernel = (
            self._wrap(kernel) if isinstance(kernel, nn.Module) else self._build(kernel, hidden)
        )
        self.bias = bias if isinstance(bias, nn.Module) else None
        if bias == "mlp":
            self.bias = BiasMLP(self.coordinates, [*hidden, out_channels])
        elif self.bias is None and check_choice(
            bias, (False, True, "mlp"), "bias, unless it is a module,"
        ):
            self.bias = ConstantBias(out_channels)

    def _build(self, kind: str, hidden: Sequence[int]) -> nn.Module:
        check_choice(kind, KINDS, "kernel, unless it is a torch.nn.Module,")
        inputs, outputs = self.in_channels, self.out_channels
        if not self.multiply and kind != "diagonal":
            raise ValueError(f"multiply=False integrates a vector, so kernel cannot be {kind!r}.")
        # The integral runs at the wider end of the pointwise map, where no information is lost.
        channels = max(inputs, outputs) if self.multiply else outputs
        if self.multiply and kind != "full" and inputs < outputs:
            self.lift = nn.Linear(inputs, outputs, bias=False)
        if self.multiply and kind != "full" and inputs > outputs:
            self.project = nn.Linear(inputs, outputs, bias=False)
        entries = {"scalar": 1, "diagonal": channels, "full": outputs * inputs}[kind]
        source, query = (
            self.coordinates.width * (f"{side}_pos" in self.kernel_inputs)
            + inputs * (f"{side}_x" in self.kernel_inputs)
            for side in ("source", "query")
        )
        terms = inputs if kind == "full" else 1
        reads_query_pos = "query_pos" in self.kernel_inputs and self.period is None
        return KernelMLP(kind, [self.dim, *hidden, entries], source, query, terms, reads_query_pos)

    def _wrap(self, module: nn.Module) -> nn.Module:
        inputs, outputs = self.in_channels, self.out_channels
        shapes: list[tuple[int, ...]] = [(outputs, inputs)] if self.multiply else []
        if inputs == outputs or not self.multiply:
            shapes += [(outputs,), (1,), ()]
        return KernelModule(module, shapes)

    def _integrate(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        balls, leading = quadrature.balls, x.shape[:-2]
        sources, queries = len(balls.source_pos), len(balls.query_pos)
        x = x.reshape(math.prod(leading), sources, self.in_channels)
        if query_x is not None:
            query_x = query_x.reshape(math.prod(leading), queries, self.in_channels)
        out = self.project(self._apply_kernel(x, query_x, quadrature))
        if self.bias is not None:
            bias = self.bias(balls.query_pos.to(x.dtype))
            if bias.shape != out.shape[1:]:
                raise ValueError(
                    f"bias gave the shape {list(bias.shape)}, not {list(out.shape[1:])}."
                )
            out = out + bias
        return out.reshape(*leading, queries, self.out_channels).contiguous()

    def _apply_kernel(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        """From ``[functions, n, in_channels]`` to ``[functions, m, channels]``."""
        f = self.lift(x) if self.multiply else x.new_ones(*x.shape[:2], self.out_channels)

        def integral(f: Tensor, source_x: Tensor, query_x: Tensor | None) -> Tensor:
            source = self._features("source", quadrature.balls.source_pos, source_x, x.dtype)
            query = self._features("query", quadrature.balls.query_pos, query_x, x.dtype)
            return self.kernel(f.transpose(0, 1), quadrature, source, query).transpose(0, 1)

        # Functions share one evaluation of the kernel unless it reads them.
        if "source_x" not in self.kernel_inputs and query_x is None:
            return integral(f, x, None)
        if len(x) == 0:
            return integral(f, x.sum(0), None if query_x is None else query_x.sum(0))
        return torch.cat(
            [
                integral(f[k : k + 1], x[k], None if query_x is None else query_x[k])
                for k in range(len(x))
            ]
        )

    def _features(self, side: str, pos: Tensor, x: Any, dtype: torch.dtype) -> Features:
        columns = [x] if f"{side}_x" in self.kernel_inputs else []
        if f"{side}_pos" in self.kernel_inputs:
            is_own = isinstance(self.kernel, KernelMLP)
            columns.insert(0, (self.coordinates(pos) if is_own else pos).to(dtype))
        return columns

    def __repr__(self) -> str:
        kernel = getattr(self.kernel, "kind", None) or type(self.kernel.module).__name__
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, dim={self.dim}, "
            f"radius={self.radius}, kernel={kernel!r}, {self._ball_repr()})"
        )
