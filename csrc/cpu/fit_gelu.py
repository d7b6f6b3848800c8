"""Print the coefficients in polynomials.h and gelu_table.h, with the largest error of each fit."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


def nodes(low: mp.mpf, high: mp.mpf, count: int) -> list[mp.mpf]:
    return [(low + high + (high - low) * mp.cospi(k / mp.mpf(count - 1))) / 2 for k in range(count)]


def minimax(rows: list[list[mp.mpf]], targets: list[mp.mpf]) -> None:
    """Minimise the largest error of a linear system, by Lawson's reweighted least squares."""
    basis, values, share = mp.matrix(rows), mp.matrix(targets), [mp.mpf(1)] * len(rows)
    for _ in range(12):
        weighted = basis.T * mp.diag(share)
        coefficients = mp.lu_solve(weighted * basis, weighted * values)
        errors = [abs(error) for error in basis * coefficients - values]
        share = [s * error / max(errors) for s, error in zip(share, errors, strict=True)]
    print(f"// error {float(max(errors)):.1e}\n{[float(c) for c in coefficients]}")


def fit(target: Function, weight: Function, low: mp.mpf, high: mp.mpf, terms: int) -> None:
    at = nodes(low, high, 120)
    rows = [[weight(t) * t**k for k in reversed(range(terms))] for t in at]
    minimax(rows, [weight(t) * target(t) for t in at])


def fit_piece(piece: int, per_unit: float = 2.5625, terms: int = 6) -> None:
    """One polynomial for Phi(-a) and, through its derivative, for the slope of GELU at -a."""
    rows, targets, powers = [], [], range(terms - 1, -1, -1)
    for u in nodes(mp.mpf(-0.5 if piece else 0), mp.mpf(0.5), 24):
        a = (piece + u) / per_unit
        rows.append([4 * u**k for k in powers])
        rows.append([u**k + (piece + u) * k * u ** max(k - 1, 0) for k in powers])
        targets += [4 * mp.ncdf(-a), mp.ncdf(-a) - a * mp.npdf(a)]
    minimax(rows, targets)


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
    for piece in range(15):
        fit_piece(piece)
