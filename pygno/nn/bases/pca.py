"""The principal components of a data set of functions."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pygno.calculus import Stencils, differentiate
from pygno.checks import check_count, check_dim
from pygno.nn.bases.nodal import NodalBasis, simplices_of
from pygno.ops.memo import is_same


class PCABasis(NodalBasis):
    """The functions whose span is nearest to a data set in the L2 norm, also known as POD modes.

    The norm is weighted, so they do not favour where the mesh is dense. They are orthonormal
    vectors over all channels. No mean is subtracted: a large one becomes the first function.
    Call :meth:`fit` before use, or load a state dict, which holds the mesh too.

    Args:
        dim: The number of coordinates.
        modes: The number of functions.
        channels: The channels of the data. Standardise them first if their units differ.

    Attributes:
        mean, variance: The statistics of each coefficient over the data set, ``[modes]``.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, dim: int, modes: int, *, channels: int = 1) -> None:
        super().__init__(dim, check_count(modes, "modes"), check_count(channels, "channels"))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(self.size))

    @torch.no_grad()
    def fit(self, samples: Iterable[Data], key: str = "x", *, mesh: Data | None = None) -> Self:
        """Find the components of ``data[key]``. All its values are held in memory.

        Args:
            samples: A data set, a loader or a ``Batch``, with at least ``modes`` samples.
            key: The attribute, ``[n, channels]``.
            mesh: Where the functions are kept; by default on the first sample's points. Samples
                on other points are interpolated to it, so let it cover all their domains.
        """
        singles = each_sample(samples)
        if len(singles) < self.size:
            raise ValueError(f"modes is {self.size}, but there are only {len(singles)} samples.")
        mesh = singles[0] if mesh is None else mesh
        simplices, weight, _ = simplices_of(mesh)
        check_dim(mesh.pos, self.dim)
        root = weight.sqrt().unsqueeze(1)
        values = torch.stack([self._on(mesh, data, key).double().cpu() for data in singles])
        values = (root * values.masked_fill(root == 0, 0)).flatten(1)
        if not values.isfinite().all():
            raise ValueError(f"data.{key} is NaN or infinite at a point that has weight.")
        if (freedom := int(weight.count_nonzero()) * (self.channels or 1)) < self.size:
            raise ValueError(f"modes is {self.size}, but the mesh holds only {freedom} values.")
        components = torch.linalg.svd(values, full_matrices=False).Vh[: self.size].T
        variance, mean = torch.var_mean(values @ components, 0, correction=0)
        scale = (1 / root).masked_fill(root == 0, 0).unsqueeze(1)
        self._set(mesh, simplices, scale * components.unflatten(0, (len(root), -1)))
        self.mean.copy_(mean)
        self.variance.copy_(variance)
        return self

    def _on(self, mesh: Data, data: Data, key: str) -> Tensor:
        check_dim(data.pos, self.dim)
        x, shape = getattr(data, key, None), (len(data.pos), self.channels)
        if not isinstance(x, Tensor) or x.shape != shape:
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"data.{key} must be {list(shape)} in each sample, not {found}.")
        if is_same(data.pos, mesh.pos):
            return x
        return differentiate(x, Stencils(data, mesh.pos, method="barycentric"), 0).value


def each_sample(samples: Any) -> list[Data]:
    """A data set, a loader or a batch as a list of single samples."""
    singles: list[Data] = []
    for data in [samples] if isinstance(samples, Data) else samples:
        if not isinstance(data, Data):
            raise TypeError(f"each sample must be a Data, not {type(data).__name__}.")
        singles += data.to_data_list() if isinstance(data, Batch) else [data]
    return singles
