"""Bases that are known at the nodes of one mesh, and linear on its simplices."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.barycentric import solid_simplices
from pygno.calculus.parts import parts_of
from pygno.cells.proximity import nearest_point, nearest_simplex
from pygno.nn.bases.basis import Basis
from pygno.nn.layer import check_dim, check_weights
from pygno.ops.backend import accumulation_dtype, floating_dtype
from pygno.ops.geometry import make_balls
from pygno.ops.memo import Memo, is_same
from pygno.ops.samples import least_weight
from pygno.quadrature.delaunay import triangulate


class NodalBasis(Basis):
    """Off its mesh it keeps the value at the nearest point. The mesh is in the state dict."""

    pos: Tensor
    simplices: Tensor
    values: Tensor

    def __init__(self, dim: int, size: int, channels: int | None = None) -> None:
        super().__init__(dim, size, channels)
        self.register_buffer("pos", torch.empty(0, self.dim))
        self.register_buffer("simplices", torch.empty(0, 0, dtype=torch.long))
        self.register_buffer("values", torch.empty(0, *filter(None, [channels]), self.size))
        self._located = Memo()

    def forward(self, pos: Tensor) -> Tensor:
        """The values at ``[n, dim]``, as ``[n, size]`` or ``[n, channels, size]``."""
        check_dim(pos, self.dim)
        if not len(self.pos):
            raise ValueError(f"this {type(self).__name__} is empty. Call fit, or load its state.")
        dtype, pos, nodes = floating_dtype(pos), pos.double(), self.pos.double()
        if is_same(pos, nodes) and not pos.requires_grad:
            return self.values.to(dtype)
        corners, shares = self._located([pos, nodes, self.simplices], lambda: self._locate(pos))
        return torch.einsum("nk,nk...->n...", shares.to(dtype), self.values.to(dtype)[corners])

    def _locate(self, pos: Tensor) -> tuple[Tensor, Tensor]:
        if not pos.isfinite().all():
            raise ValueError("pos must be finite.")
        simplices = self.pos.double()[self.simplices]
        found = nearest_simplex(pos.detach().cpu(), simplices.cpu())[0].to(pos.device)
        return self.simplices[found], nearest_point(pos, simplices[found])

    def _set(self, mesh: Data, simplices: Tensor, values: Tensor) -> None:
        self.pos = mesh.pos.detach().to(self.pos.device, accumulation_dtype(mesh.pos), copy=True)
        self.simplices, self.values = (
            simplices.to(self.pos.device),
            values.to(self.pos).contiguous(),
        )

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        """The mesh may be any, so the buffers take its size. The functions must be as many."""
        names = "pos", "simplices", "values"
        pos, simplices, values = (state.get(prefix + name) for name in names)
        if pos is not None and simplices is not None and values is not None:
            self.pos = pos.new_empty(len(pos), self.dim, device=self.pos.device)
            self.simplices = self.simplices.new_empty(simplices.shape)
            self.values = self.pos.new_empty(len(pos), *self.values.shape[1:])
        super()._load_from_state_dict(state, prefix, *rest)


def simplices_of(mesh: Any) -> tuple[Tensor, Tensor, bool]:
    """One sample's simplices and weights on the CPU, and whether it has cells of its own."""
    if not isinstance(mesh, Data) or mesh.pos is None:
        raise TypeError(f"mesh must be a Data with pos, not {type(mesh).__name__}.")
    if mesh.batch is not None and mesh.batch.any():
        raise ValueError("a basis belongs to one mesh, but this is a batch. Pass its samples.")
    weight = check_weights(getattr(mesh, "quad_weight", None), mesh.pos).detach().cpu()
    least_weight(weight)
    with torch.device("cpu"):
        parts = parts_of(mesh, make_balls(mesh.pos, None, None), None, True)
        if not parts or not weight.any():
            raise ValueError("mesh has no point of positive weight.")
        pos, cells, used = parts[0].balls.source_pos, parts[0].cells, parts[0].samples[0][0]
        simplices = solid_simplices(cells, pos) if cells else used[triangulate(pos[used])]
    return simplices, weight, bool(cells)
