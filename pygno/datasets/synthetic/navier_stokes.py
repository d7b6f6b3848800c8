"""Flows on the torus that random forces drive from rest."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import fft
from torch_geometric.data import Dataset

from pygno.checks import check_count, check_positive
from pygno.data import MeshData
from pygno.datasets.cache import cache_folder, cached
from pygno.datasets.synthetic.vorticity import sample_waves, solve_vorticity
from pygno.quadrature import tensor_grid

# Raise this when the forces or the solver come to give other numbers.
_VERSION = 1
_FORCED = 21  # the highest wavenumber of a force, which 64 points hold without aliasing
_UNRESOLVED = 0.01  # of the norm, in the top fifth of the solver's wavenumbers


class NavierStokes(Dataset):
    r"""Two-dimensional flow on the unit torus, equation 42 of Berner et al. (arXiv 2506.10973).

    .. math:: \partial_t \omega + \nabla^\perp \psi \cdot \nabla \omega
        = \tfrac{1}{\text{Re}} \Delta \omega + f, \qquad -\Delta \psi = \omega, \qquad
        \omega(0) = 0

    Each sample is a periodic grid with the point fields ``force`` and ``vorticity``. The force is
    Gaussian with variance 1 and mean 0. Its waves have heights in proportion to
    :math:`(|k|^2 + 9)^{-2}`, up to 21 along each axis. Problem ``i`` depends only on ``seed`` and
    ``i``, and every resolution samples the same solution.

    Args:
        samples: The number of problems.
        resolution: The points along each axis.
        reynolds: Re. On a torus of side :math:`2 \pi` the same flow has :math:`4 \pi^2` times less.
        time: When the vorticity is taken.
        seed: Chooses the problems.
        solver_resolution: That of the pseudo-spectral solver, at least 64. A flow that it does
            not resolve is refused.
        cache: A folder that keeps the solutions. Without one, each access solves again.
        transform: Applied to a sample at each access.
    """

    def __init__(
        self,
        samples: int,
        resolution: int = 32,
        *,
        reynolds: float = 2000.0,
        time: float = 2.0,
        seed: int = 0,
        solver_resolution: int = 64,
        cache: str | os.PathLike[str] | None = None,
        transform: Callable[[MeshData], Any] | None = None,
    ) -> None:
        self._samples, self._seed = check_count(samples, "samples"), check_count(seed, "seed", 0)
        self._resolution = check_count(resolution, "resolution")
        self._solver = check_count(solver_resolution, "solver_resolution", 3 * _FORCED + 1)
        self._flow = check_positive(reynolds, "reynolds"), check_positive(time, "time")
        self._cache = cache_folder(cache)
        super().__init__(transform=transform)

    def len(self) -> int:
        return self._samples

    def get(self, idx: int) -> MeshData:
        index, n = range(self._samples)[idx], self._solver
        if self._cache is None:
            solved = self._solve(index)
        else:
            key = "vorticity", _VERSION, self._seed, index, self._flow, n
            solved = cached(self._cache, key, lambda: self._solve(index))
        fields = {
            name: sample_waves(solved[name].view(n, n).double().numpy(), self._resolution)
            for name in ("force", "vorticity")
        }
        return _on_grid(**fields)

    def _solve(self, index: int) -> MeshData:
        force, (reynolds, time) = random_force(self._seed, index, self._solver), self._flow
        vorticity = solve_vorticity(np.zeros_like(force), force, 1 / reynolds, time)
        k, waves = abs(fft.fftfreq(self._solver)), fft.fft2(vorticity)
        finest = waves[np.maximum(k[:, None], k) > 0.8 / 3]
        if not np.linalg.norm(finest) <= _UNRESOLVED * np.linalg.norm(waves):
            raise ValueError(
                f"solver_resolution={self._solver} does not resolve the flow of sample {index} at "
                f"reynolds={reynolds:g}. Double it."
            )
        return _on_grid(force=force, vorticity=vorticity)


def random_force(seed: int, index: int, resolution: int) -> np.ndarray:
    rng, n = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[index])), 2 * _FORCED + 1
    k = fft.fftfreq(n, 1 / n)
    height = (k[:, None] ** 2 + k**2 + 9) ** -2
    height[0, 0] = 0  # The vorticity on a torus has no mean.
    waves = fft.fft2(rng.standard_normal((n, n))) * height / np.linalg.norm(height)
    return sample_waves(n * fft.ifft2(waves).real, resolution)


def _on_grid(**fields: np.ndarray) -> MeshData:
    data = tensor_grid(fields["force"].shape, rule="periodic", dtype=torch.float32)
    return data.update({name: torch.from_numpy(x).flatten().float() for name, x in fields.items()})
