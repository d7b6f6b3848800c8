"""The eigenfunctions of a mesh's Laplace-Beltrami operator, by linear finite elements."""

import math

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from pygno.calculus.barycentric import hat_gradients
from pygno.checks import check_count
from pygno.nn.bases.nodal import NodalBasis, simplices_of
from pygno.nn.spectral.latent import Sites


class LaplaceBasis(NodalBasis):
    r"""The first solutions of :math:`-\Delta b = \lambda b` on a curve, surface or volume.

    They are orthonormal under the mesh's ``quad_weight``, and converge at second order. Between
    the nodes they are linear. Their signs, and their rotation where eigenvalues coincide, are
    arbitrary: :class:`LaplaceConv` does not depend on either.

    Args:
        mesh: One sample with cells.
        modes: The number of functions.
        fixed: A mask of the nodes at which the functions are zero. On the rest of the boundary
            their normal derivative is.

    Attributes:
        eigenvalues: :math:`\lambda`, rising, ``[modes]``.
        measure: The mesh's total weight. A sample with a tenth more or less is refused.
    """

    eigenvalues: Tensor
    measure: Tensor

    def __init__(self, mesh: Data, modes: int, *, fixed: Tensor | None = None) -> None:
        simplices, weight, has_cells = simplices_of(mesh)
        if not has_cells:
            raise ValueError(
                "mesh has no cells, which tell where the domain ends. Read it with pygno.read, or "
                "build it with pygno.from_cells."
            )
        super().__init__(mesh.pos.shape[1], check_count(modes, "modes"))
        is_free = (weight.numpy() > 0) & np.isin(np.arange(len(weight)), simplices.numpy())
        if fixed is not None:
            if getattr(fixed, "dtype", None) != torch.bool or fixed.shape != weight.shape:
                raise ValueError(f"fixed must be a mask of {len(weight)} booleans, one for a node.")
            is_free &= ~fixed.cpu().numpy()
        if modes > is_free.sum():
            raise ValueError(f"modes is {modes}, but mesh has only {is_free.sum()} free nodes.")
        stiffness = _stiffness(mesh.pos.detach().double().cpu(), simplices)[is_free][:, is_free]
        values = np.zeros((len(weight), self.size))
        eigenvalues, values[is_free] = _lowest(stiffness, weight.numpy()[is_free], self.size)
        self.to(mesh.pos.device)._set(mesh, simplices, torch.from_numpy(values))
        self.register_buffer("eigenvalues", torch.from_numpy(eigenvalues).clamp(0).to(self.pos))
        self.register_buffer("measure", weight.sum().to(self.pos))

    @property
    def wavelength(self) -> float:
        r"""The last function's, :math:`2 \pi / \sqrt\lambda`. No longer wave is left out."""
        return float(2 * math.pi / self.eigenvalues[-1].sqrt())

    def _sources(self, sites: Sites) -> Tensor:
        totals = sites.samples.measure.detach()
        if ((totals > 0) & ((totals - self.measure).abs() > 0.1 * self.measure)).any():
            raise ValueError(
                f"a sample's weights do not add up to {self.measure:.3g}, as those of its "
                "LaplaceBasis did. Build a basis for each domain, after any scaling."
            )
        return super()._sources(sites)


def _stiffness(pos: Tensor, simplices: Tensor) -> sparse.csr_array:
    gradients, size = hat_gradients(pos[simplices])
    local = size[:, None, None] / math.factorial(simplices.shape[1] - 1) * gradients.mT @ gradients
    rows = simplices.unsqueeze(2).expand_as(local)
    entries, *at = (part.flatten().numpy() for part in (local, rows, rows.mT))
    return sparse.csr_array((entries, tuple(at)), shape=(len(pos), len(pos)))


def _lowest(stiffness: sparse.csr_array, mass: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """By the inverse, which keeps their digits however small the finest cells are."""
    # Below the first eigenvalue of most domains, but far above the rounding of the stiffness.
    shift = stiffness.diagonal().sum() / mass.sum() / len(mass) ** 1.5
    solver = scipy.sparse.linalg.splu(
        sparse.csc_array(stiffness + sparse.diags(shift * mass)),
        "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    root = np.sqrt(mass)
    spare = count + 8 + count // 4  # Lanczos finds the last copies of an eigenvalue late.
    if 4 * spare > len(mass):
        inverse, vectors = scipy.linalg.eigh(root[:, None] * solver.solve(np.diag(root)))
    else:
        operator = scipy.sparse.linalg.LinearOperator(
            stiffness.shape, lambda v: root * solver.solve(root * v), dtype=float
        )
        start = np.random.default_rng(0).standard_normal(len(mass))
        inverse, vectors = scipy.sparse.linalg.eigsh(operator, spare, v0=start)
    order = np.argsort(-inverse)[:count]
    return 1 / inverse[order] - shift, vectors[:, order] / root[:, None]
