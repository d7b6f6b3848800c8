"""Print the coefficients in polynomials.h and gelu_table.h, with the largest error of each fit."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
Numbers = list[mp.mpf]


def nodes(low: mp.mpf, high: mp.mpf, count: int) -> Numbers:
    return [(low + high + (high - low) * mp.cospi(k / mp.mpf(count - 1))) / 2 for k in range(count)]


def minimax(system: Callable[[Numbers], tuple[list[Numbers], Numbers]]) -> None:
    """Minimise the largest error of a linear system, by Lawson's reweighted least squares.

    ``system`` gives the rows and the targets, and may depend on the solution so far.
    """
    coefficients: Numbers = []
    share = [mp.mpf(1)] * len(system(coefficients)[0])
    for _ in range(12):
        basis, values = map(mp.matrix, system(coefficients))
        weighted = basis.T * mp.diag(share)
        solution = mp.lu_solve(weighted * basis, weighted * values)
        coefficients, errors = list(solution), [abs(error) for error in basis * solution - values]
        share = [s * error / max(errors) for s, error in zip(share, errors, strict=True)]
    print(f"// error {float(max(errors)):.1e}\n{[float(c) for c in coefficients]}")


def fit_power(terms: int) -> None:
    at = nodes(mp.mpf(-0.5), mp.mpf(0.5), 120)
    rows = [[2**-x * x**k for k in reversed(range(terms))] for x in at]
    minimax(lambda _: (rows, [mp.mpf(1)] * len(at)))


def fit_tail(degree: int) -> None:
    """Phi(-a) * exp(a^2 / 2) as a quotient, whose denominator leads with a one, not printed."""

    def system(last: Numbers) -> tuple[list[Numbers], Numbers]:
        rows, targets = [], []
        for a in nodes(mp.mpf(0), mp.mpf(10), 120):
            denominator = mp.polyval([1, *last[degree + 1 :]], a) if last else (2 + a) ** degree
            gaussian, tail = mp.exp(-(a**2) / 2), mp.ncdf(-a)
            powers = [(1 + a) * a**k / denominator for k in range(degree, -1, -1)]
            rows.append([gaussian * p for p in powers] + [-tail * p for p in powers[1:]])
            targets.append(tail * powers[0])
        return rows, targets

    minimax(system)


def fit_piece(piece: int, per_unit: float = 2.5625, terms: int = 6) -> None:
    """One polynomial for Phi(-a) and, through its derivative, for the slope of GELU at -a."""
    rows, targets, powers = [], [], range(terms - 1, -1, -1)
    for u in nodes(mp.mpf(-0.5 if piece else 0), mp.mpf(0.5), 24):
        a = (piece + u) / per_unit
        rows.append([4 * u**k for k in powers])
        rows.append([u**k + (piece + u) * k * u ** max(k - 1, 0) for k in powers])
        targets += [4 * mp.ncdf(-a), mp.ncdf(-a) - a * mp.npdf(a)]
    minimax(lambda _: (rows, targets))


if __name__ == "__main__":
    for power_terms, tail_degree in [(6, 3), (12, 7)]:
        fit_power(power_terms)
        fit_tail(tail_degree)
    for piece in range(15):
        fit_piece(piece)
