"""The continuous convolution with a kernel in a fixed basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from pygno.checks import check_choice, check_divisor
from pygno.nn.ball import BallLayer
from pygno.nn.base import masked_at_zero_weight
from pygno.nn.conv.grid_kernel import Conv, hats_of
from pygno.nn.geometry import Geometry, caches
from pygno.nn.mollifier import MollifierLike
from pygno.ops.backends.tracing import is_tracing
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Period, Points, check_radius, make_balls, split_batch
from pygno.ops.graph.search import MAX_EDGES, radius_graph
from pygno.ops.graph.sparse import SparseMatrices
from pygno.ops.integral.bases import BASES, KernelBasis
from pygno.ops.integral.basis_matrices import basis_matrices
from pygno.ops.integral.reference import Quadrature
from pygno.ops.memo import is_same

# To predict on more points, a model takes the edges in blocks and keeps no matrices.
_MOST_STORED = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class StoredMatrices:
    """A layer's matrices, and a copy of all that they were computed from, by name."""

    matrices: SparseMatrices
    edge_index: Tensor
    origin: dict[str, Any]


class LocalConv(BallLayer):
    r"""A convolution whose kernel is a learned combination of fixed functions on the ball.

    .. math::
        g(y_j) = \sum_k W_k \sum_{|x_i - y_j| \le r} c_{ij} \,
        \psi_k\big(\tfrac{x_i - y_j}{r}\big) \, f(x_i) + b, \qquad
        c_{ij} = \Delta_i \, \varphi\big(\tfrac{|x_i - y_j|}{r}\big)

    This is equation 8 of Berner et al. (arXiv 2506.10973) in the form that they call LocalConv,
    also known as a discrete-continuous convolution (DISCO). The inner sums are products with
    sparse matrices that hold no parameter, so :meth:`matrices` can compute them ahead.

    Args:
        in_channels: The channels of :math:`f`.
        out_channels: The channels of :math:`g`.
        dim: The number of coordinates.
        radius: :math:`r`, in the units of ``pos``.
        basis: :math:`\psi_k(t)`. ``"anisotropic"`` spans the polynomials in :math:`t`, and
            ``"isotropic"`` those in :math:`|t|^2`.
        degree: The highest degree of those polynomials.
        groups: The channels are mixed only within this many groups, as in ``torch.nn.Conv2d``.
        mollifier: :math:`\varphi`, as in :class:`GNOConv`. One makes the output smooth in
            :math:`y` and the convergence second order.
        normalize: Divide the sum by :math:`\sum_i c_{ij}`, which keeps it of order one whatever
            the radius and units. An empty ball gives the bias either way.
        period: One period for all axes, or one for each, with None on an open axis.
        bias: Whether to learn the constant :math:`b`.
        max_edges: The most edges that the layer's own search may find.

    Shapes:
        ``x`` is ``[..., n, in_channels]``, ``pos`` is ``[n, dim]``, and ``quad_weight`` and
        ``batch`` are ``[n]``. The output is ``[..., m, out_channels]``, for ``m`` queries.
        ``weight`` is ``[out_channels, in_channels / groups, basis functions]``.
    """

    takes_pairs = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        radius: float,
        *,
        basis: str | KernelBasis = "anisotropic",
        degree: int = 3,
        groups: int = 1,
        mollifier: MollifierLike = None,
        normalize: bool = True,
        period: Period = None,
        bias: bool = False,
        max_edges: int = MAX_EDGES,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            dim,
            check_radius(radius),
            mollifier=mollifier,
            normalize=normalize,
            period=period,
            max_edges=max_edges,
        )
        check_divisor(groups, self.in_channels, "groups")
        self.groups = check_divisor(groups, self.out_channels, "groups")
        if not hasattr(degree, "__index__") or degree < 0:
            raise ValueError(f"degree must be an integer from 0 up, not {degree!r}.")
        if not isinstance(basis, KernelBasis):
            basis = BASES[check_choice(basis, tuple(BASES), "basis")](self.dim, int(degree))
        self.basis = basis
        shape = self.out_channels, self.in_channels // self.groups, basis.size
        self.weight = nn.Parameter(torch.empty(shape))
        has_bias = check_choice(bias, (False, True), "bias")
        self.bias = nn.Parameter(torch.empty(self.out_channels)) if has_bias else None
        self.reset_parameters()

    @classmethod
    def from_conv(
        cls,
        conv: Conv,
        spacing: float | Sequence[float],
        *,
        period: Period = None,
        max_edges: int = MAX_EDGES,
    ) -> Self:
        """The operator whose kernel interpolates that of ``conv`` linearly between its taps.

        On the grid that ``conv`` was trained on, with the volume of a grid cell as every node's
        weight, it gives what ``conv`` gives. On any other points it keeps that receptive field.
        Stride and the amount of padding only say where ``conv`` answers. Here the queries do.

        Args:
            conv: A ``torch.nn.Conv1d``, ``Conv2d`` or ``Conv3d``. Its parameters are copied.
            spacing: The step of that grid in the units of ``pos``, for all axes or for each.
                Column ``a`` of ``pos`` runs along the spatial axis ``a`` of the tensor.
            period: The length of the domain, if ``conv`` has circular padding.
            max_edges: The most edges that the layer's own search may find.
        """
        hats = hats_of(conv, spacing, period)
        layer = cls(
            conv.in_channels,
            conv.out_channels,
            len(hats.taps),
            hats.radius,
            basis=hats,
            groups=conv.groups,
            normalize=False,
            period=period,
            bias=conv.bias is not None,
            max_edges=max_edges,
        ).to(conv.weight)
        bias = {} if conv.bias is None else {"bias": conv.bias}
        layer.load_state_dict({"weight": conv.weight.flatten(2), **bias})
        return layer

    def reset_parameters(self) -> None:
        """Draw a kernel for which ``K f`` is about as large as ``f``."""
        nn.init.normal_(self.weight, std=self.weight[0].numel() ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def matrices(
        self, pos: Points, quad_weight: Tensor, batch: Points | None = None
    ) -> StoredMatrices:
        """The sparse matrices of one geometry, to pass to later calls as ``matrices=``.

        They stay valid as the parameters change, and serve other layers of the same basis and
        ball, whatever their channels. A call that they do not fit raises ``ValueError``.
        """
        if not self._takes_edges():
            raise ValueError("a layer that is thinned, or on a split mesh, stores no matrices.")
        radius = check_radius(self.radius)
        with torch.inference_mode(False), torch.no_grad():
            edges = radius_graph(pos, radius, batch, period=self.period, max_edges=self.max_edges)
            quadrature = self._on_edges(pos, quad_weight, batch, edges)
            origin = {
                name: value.detach().clone() if isinstance(value, Tensor) else value
                for name, value in self._origin(quadrature, batch).items()
            }
            return StoredMatrices(self._assemble(quadrature), edges, origin)

    def prepare(self, geometry: Geometry) -> dict[str, Any]:
        """With a memo, the matrices last from call to call."""
        pos, weight, batch = geometry.pos, geometry.quad_weight, geometry.batch
        is_large = len(weight) > _MOST_STORED and not torch.is_grad_enabled()
        is_wanted = not is_large and caches(geometry) and self._accepted(matrices=None)
        if geometry._memo is None or not is_wanted or not self._takes_edges():
            return super().prepare(geometry)
        origin = [pos, weight, batch, self.weight.dtype]
        return {"matrices": geometry._memo(origin, lambda: self.matrices(pos, weight, batch))}

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        matrices: StoredMatrices | None = None,
        geometry: Geometry | None = None,
    ) -> Tensor:
        """Convolve ``x`` with the kernel over the ball around each query.

        Args:
            x: The function's values.
            pos: The coordinates, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Any edges, within the samples, that include all pairs within the radius.
                Without it the layer searches for them.
            matrices: What :meth:`matrices` returned for this geometry. They replace the search,
                and are computed afresh where ``pos`` or ``quad_weight`` needs a derivative.
            geometry: As from :meth:`prepare`.
        """
        if not isinstance(matrices, StoredMatrices | None):
            raise TypeError("matrices must be what layer.matrices(pos, quad_weight) returned.")
        if matrices is None or not self._takes_edges() or is_tracing():
            return super().forward(x, pos, quad_weight, batch, edge_index, geometry=geometry)
        quadrature, sparse = self._reuse(matrices, pos, quad_weight, batch)
        f = masked_at_zero_weight(self._source_values(x, quadrature.balls), quadrature.quad_weight)
        return self._convolve(f, sparse)

    def _integrate(self, x: Tensor, query_x: Tensor | None, quadrature: Quadrature) -> Tensor:
        return self._convolve(x, self._assemble(quadrature))

    def _on_edges(
        self, pos: Points, quad_weight: Tensor, batch: Points | None, edge_index: Tensor
    ) -> Quadrature:
        near = self._neighborhoods(Geometry(pos, quad_weight, batch), edge_index)
        return self._quadrature(near, *near.rows)

    def _convolve(self, f: Tensor, sparse: SparseMatrices) -> Tensor:
        moments = sparse.times(f).unflatten(0, (-1, self.basis.pieces)).flatten(1, 2)
        weight = self.weight.to(moments.dtype).unflatten(0, (self.groups, -1))
        moments = moments.unflatten(-1, (self.groups, -1))
        with torch.autocast(f.device.type, enabled=False):
            out = torch.einsum("jk...gi,goik->...jgo", moments, weight).flatten(-2)
        return (out if self.bias is None else out + self.bias).to(f.dtype).contiguous()

    def _assemble(self, quadrature: Quadrature) -> SparseMatrices:
        return basis_matrices(self.basis, quadrature, accumulation_dtype(self.weight))

    def _origin(self, quadrature: Quadrature, batch: Points | None) -> dict[str, Any]:
        """Everything that the matrices depend on."""
        balls = quadrature.balls
        return {
            "basis or degree": self.basis,
            "radius": self.radius,
            "period": self.period,
            "mollifier": self.mollifier,
            "normalize": self.normalize,
            "dtype": accumulation_dtype(self.weight),
            "pos": torch.cat([balls.source_pos, balls.query_pos]),
            "quad_weight": quadrature.quad_weight,
            "batch": torch.cat(split_batch(batch, balls)),
        }

    def _reuse(
        self, stored: StoredMatrices, pos: Points, quad_weight: Tensor, batch: Points | None
    ) -> tuple[Quadrature, SparseMatrices]:
        def require(name: str, value: Any) -> None:
            if not is_same(value, stored.origin[name]):
                raise ValueError(
                    f"matrices do not fit this call, which differs in its {name}. Compute them "
                    "again with layer.matrices(pos, quad_weight, batch), or leave them out."
                )

        # The stored edges may be used only once these are known to be theirs.
        balls = make_balls(pos, None, None)
        require("pos", torch.cat([balls.source_pos, balls.query_pos]))
        require("radius", self.radius)
        require("period", self.period)
        quadrature = self._on_edges(pos, quad_weight, batch, stored.edge_index)
        origin = self._origin(quadrature, batch)
        for name, value in origin.items():
            require(name, value)
        needs_derivatives = any(getattr(value, "requires_grad", False) for value in origin.values())
        return quadrature, self._assemble(quadrature) if needs_derivatives else stored.matrices

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, dim={self.dim}, "
            f"radius={self.radius}, basis={self.basis}, {self._ball_repr()})"
        )
