"""Bases that are known at the nodes of one mesh, and linear on its simplices."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.barycentric import solid_simplices
from pygno.calculus.parts import parts_of
from pygno.checks import check_dim, check_weights
from pygno.mesh.nearest.tree import SimplexTree, nearest_point
from pygno.nn.bases.basis import Basis
from pygno.nn.spectral.latent import Sites
from pygno.ops.dtypes import accumulation_dtype, floating_dtype
from pygno.ops.graph.geometry import make_balls
from pygno.ops.memo import Memo, is_same
from pygno.ops.samples import least_weight
from pygno.quadrature.clouds.delaunay import triangulate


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
        return self._values(self._places(pos.double(), [len(pos)]), floating_dtype(pos))

    def _sources(self, sites: Sites) -> Tensor:
        samples = sites.samples
        sizes = samples.source.bincount(minlength=1).tolist()
        places = self._places(super()._sources(sites), sizes)
        astray = samples.share.new_zeros(samples.count, 1)
        if (astray.index_add(0, samples.source, samples.share * places[:, -1:]) > 0.05).any():
            raise ValueError(
                f"much of a sample lies off the mesh of its {type(self).__name__}. Build the basis "
                "on the same domain, after any transform that moves the points."
            )
        return places

    def _queries(self, sites: Sites) -> Tensor:
        sizes = sites.samples.query.bincount(minlength=1).tolist()
        return self._places(super()._queries(sites), sizes)

    def _matrix(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        return self._values(places.flatten(0, 1), dtype).reshape(len(places), -1, self.size)

    def _values(self, places: Tensor, dtype: torch.dtype) -> Tensor:
        corners, barycentric = places[:, :-1].chunk(2, 1)
        return torch.einsum(
            "nk,nk...->n...", barycentric.to(dtype), self.values[corners.long()].to(dtype)
        )

    def _places(self, pos: Tensor, sizes: list[int]) -> Tensor:
        """For each point a simplex's corners, their weights, and whether it is far off the mesh."""
        if not len(self.pos):
            raise ValueError(f"this {type(self).__name__} is empty. Call fit, or load its state.")
        origin = [pos, sizes, self.pos, self.simplices]
        return self._located(origin, lambda: self._locate(pos, sizes))

    def _locate(self, pos: Tensor, sizes: list[int]) -> Tensor:
        """A sample that is this mesh goes by number, since a crack has two nodes at one place."""
        if not pos.isfinite().all():
            raise ValueError("pos must be finite.")
        nodes, k = self.pos.double(), self.simplices.shape[1]
        places, is_other = (
            pos.new_zeros(len(pos), 2 * k + 1),
            pos.new_ones(len(pos), dtype=torch.bool),
        )
        for sample, rows, other in zip(
            *(x.split(sizes) for x in (pos, places, is_other)), strict=True
        ):
            if is_same(sample, nodes) and not pos.requires_grad:
                rows[:, 0], rows[:, k], other[:] = torch.arange(len(nodes)), 1, False
        if is_other.any():
            tree = SimplexTree(nodes[self.simplices])
            simplex, distance = tree.nearest_untied(pos[is_other].detach())
            corners = self.simplices[simplex]
            is_far = distance > nodes[corners].diff(dim=1).norm(dim=2).amax(1)
            barycentric = nearest_point(pos[is_other], nodes[corners])
            places[is_other] = torch.cat([corners, barycentric, is_far.unsqueeze(1)], 1)
        return places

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
