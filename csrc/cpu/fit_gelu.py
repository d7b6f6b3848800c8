"""Print the polynomial coefficients in polynomials.h, with the largest error of each fit."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


def fit(target: Function, weight: Function, low: mp.mpf, high: mp.mpf, terms: int) -> None:
    """Minimise the largest weighted error, by Lawson's reweighted least squares."""
    nodes = [(low + high + (high - low) * mp.cospi(mp.mpf(k) / 119)) / 2 for k in range(120)]
    basis = mp.matrix([[weight(t) * t**k for k in reversed(range(terms))] for t in nodes])
    values = mp.matrix([weight(t) * target(t) for t in nodes])
    share = [mp.mpf(1)] * len(nodes)
    for _ in range(12):
        weighted = basis.T * mp.diag(share)
        coefficients = mp.lu_solve(weighted * basis, weighted * values)
        errors = [abs(error) for error in basis * coefficients - values]
        share = [s * error / max(errors) for s, error in zip(share, errors, strict=True)]
    print(f"// error {float(max(errors)):.1e}\n{[float(c) for c in coefficients]}")


def distance(t: mp.mpf) -> mp.mpf:
    """The inverse of t = 1 / (1 + a / 4)."""
    return 4 * (1 / t - 1)


def gaussian(t: mp.mpf) -> mp.mpf:
    return mp.exp(-(distance(t) ** 2) / 2)


if __name__ == "__main__":
    for power_terms, tail_terms in [(6, 7), (12, 16)]:
        fit(lambda x: 2**x, lambda x: 2**-x, mp.mpf(-0.5), mp.mpf(0.5), power_terms)
        fit(
            lambda t: mp.ncdf(-distance(t)) / gaussian(t),
            lambda t: gaussian(t) * (1 + distance(t)),
            1 / mp.mpf(3.5),
            mp.mpf(1),
            tail_terms,
        )
