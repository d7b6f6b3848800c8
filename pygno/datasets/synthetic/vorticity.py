r"""A pseudo-spectral solver of the vorticity equation on the unit torus.

.. math:: \partial_t \omega + u \cdot \nabla \omega = \nu \Delta \omega + f, \qquad
    u = (\partial_y \psi, -\partial_x \psi), \qquad -\Delta \psi = \omega
"""

import math

import numpy as np
from scipy import fft

_COURANT = 1.5  # The fastest wave turns by this angle in a step. Runge-Kutta is stable up to 2.8.
_LEAST_STEPS = 32


def solve_vorticity(
    start: np.ndarray, force: np.ndarray, viscosity: float, time: float, pace: float = 1.0
) -> np.ndarray:
    """The vorticity on the same ``[n, n]`` grid after some time, with an error of fourth order.

    Wavenumbers from ``n / 3`` on are dropped, so that no product aliases. The viscous term is
    integrated exactly (Lawson, 1967). ``pace`` scales the time steps.
    """
    n = len(force)
    kx, ky = fft.fftfreq(n, 1 / n)[:, None], fft.rfftfreq(n, 1 / n)
    is_kept = (3 * abs(kx) < n) & (3 * ky < n)
    dx, dy = np.broadcast_arrays(2j * np.pi * kx, 2j * np.pi * ky)
    laplacian = (dx**2 + dy**2).real
    velocity = np.stack([dy, -dx]) / np.where(laplacian < 0, -laplacian, np.inf)
    # Basdevant's form of the advection, which takes four transforms and not five.
    advection = is_kept * np.stack([dx * dy, dx**2 - dy**2])
    omega, source = is_kept * fft.rfft2([start, force])

    def change(omega: np.ndarray) -> np.ndarray:
        u, v = fft.irfft2(velocity * omega, (n, n))
        return source - (advection * fft.rfft2([v * v - u * u, u * v])).sum(0)

    left = time
    while left > 0:
        speed = abs(fft.irfft2(velocity * omega, (n, n))).sum(0).max()
        rate = max(2 * np.pi * n / 3 * speed / _COURANT, _LEAST_STEPS / time)
        step = left / math.ceil(left * rate / pace - 1e-9)
        decay = np.exp(viscosity * laplacian * step / 2)
        a = change(omega)
        b = change(decay * (omega + step / 2 * a))
        c = change(decay * omega + step / 2 * b)
        d = change(decay * (decay * omega + step * c))
        omega = decay * (decay * (omega + step / 6 * a) + step / 3 * (b + c)) + step / 6 * d
        left -= step
    return fft.irfft2(omega, (n, n))


def sample_waves(values: np.ndarray, resolution: int) -> np.ndarray:
    """The trigonometric interpolant of ``[n, n]`` at the points of another grid."""
    n = len(values)
    waves = np.exp(2j * np.pi * np.outer(np.arange(resolution) / resolution, fft.fftfreq(n, 1 / n)))
    return (waves @ fft.fft2(values, norm="forward") @ waves.T).real
