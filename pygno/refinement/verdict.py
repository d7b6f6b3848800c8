"""From the measurements to one of five verdicts.

Every test compares a level with the one before it, so none depends on units or on the size of
the output. A doubtful case is inconclusive.
"""

import math
from typing import Literal

from torch import Tensor

from pygno.refinement.measurement import Measurement

Verdict = Literal["diverges", "collapses", "density-dependent", "converges", "inconclusive"]

# Ratios of successive levels. Halving the cells gives 1/2 for whatever scales with them, and 1
# for whatever is fixed in space. What lies between these two bounds counts as neither.
_SHRINKS = 0.65
_STAYS = 0.8

_MAX_UNRESOLVED = 0.1
_MAX_ROUNDING = 0.01
_MAX_CHANGE = 0.1
_MIN_GROWTH = 0.05
_MIN_COUNTING = 1e-3
_MIN_VARIATION = 30  # times the rounding
# No error of a discretisation falls by this factor in one level. A saturating activation does.
_SATURATES = 1 / 30

_WEIGH = "Weight every sum, mean and softmax over nodes by quad_weight."
_REFINE = "Use a finer mesh or a larger radius, or raise levels and max_nodes."


class Evidence:
    """Distances between outputs, relative to the size of the output on the finest mesh.

    Attributes:
        change: From each uniform level to the next, ``[levels]``.
        gap: From the uniform to the graded mesh of levels 1 and up, ``[levels]``.
        noise: Between two runs on one mesh, on level 0 and on the last level but one.
        repetition: From the output with repeated nodes, by level.
        reach: The median over the probes that were heard, ``[levels + 1]``.
        order: The rate at which the change falls, if it falls and is above rounding.
        error: From level 0, with the user's weights, to the limit extrapolated at that order.
    """

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = m = measurement
        self.size = m.uniform.norm(dim=1)
        scale = float(self.size[-1]) or float(self.size.max()) or 1.0
        self.steps = m.uniform.diff(dim=0) / scale
        self.gaps = (m.graded - m.uniform)[1:] / scale
        self.change, self.gap = self.steps.norm(dim=1), self.gaps.norm(dim=1)
        self.noise = m.scatter / scale
        self.repetition = m.repetition / scale
        self.reach = m.reach.where(m.reach > 0, math.nan).nanmedian(dim=1).values.nan_to_num()
        self.order = _order(self.change, m.rounding)
        remainder = self.steps[-1] / (2 ** max(self.order or 1, 1) - 1)
        self.error = float(((m.uniform[-1] - m.given) / scale + remainder).norm())

    def verdict(self) -> tuple[Verdict, str]:
        m, change = self.measurement, self.change
        if not (m.uniform[0].isfinite().all() and m.given.isfinite().all()):
            return "inconclusive", "The output on the given mesh is NaN or infinite."
        if not (m.uniform.isfinite().all() and m.graded.isfinite().all()):
            return "diverges", "The output becomes NaN or infinite when the mesh is refined."
        if self._grows():
            growth = float(change[-1] / change[-2])
            return "diverges", (
                f"Each refinement adds {growth:.2g} times as much to the output as the one "
                "before. Weight every sum over nodes by quad_weight."
            )
        if self._collapses():
            reach = self.reach[self.reach > 0]
            return "collapses", (
                f"The receptive field shrinks with the cells, from {reach.max():.2g} to "
                f"{reach[-1]:.2g}. Take neighbours within a fixed radius."
            )
        verdict, reason = self.limit()
        if verdict != "density-dependent" and self._counts_nodes():
            effect = max(float(self.repetition.max()), m.counting)
            return "density-dependent", (
                "Listing nodes twice, with half the weight each, changes the output by up to "
                f"{percent(effect)}. {_WEIGH}"
            )
        if verdict == "converges" and self.reach.any() and not self.reach[-1]:
            return "inconclusive", (
                f"The operator sees as far as {self.reach.max():.2g} on a coarse mesh, and nothing "
                "on the finest. Look for a sum without quad_weight that saturates an activation."
            )
        if verdict == "converges" and m.variation < _MIN_VARIATION * m.rounding:
            return "inconclusive", (
                f"A channel varies by only {percent(m.variation)} of its size, so rounding would "
                "hide a fault. Subtract its mean, or use float64."
            )
        if verdict == "converges" and not self._repetition_fades():
            return "inconclusive", (
                "Listing nodes twice, with half the weight each, changes the output by "
                f"{percent(self.repetition[-1])}, which may not fade. {_WEIGH} Or raise levels."
            )
        return verdict, reason

    def limit(self) -> tuple[Verdict, str]:
        """The verdict on finite, bounded outputs alone, whatever the receptive field does."""
        m, change, gap = self.measurement, self.change, self.gap
        if m.rounding > _MAX_ROUNDING:
            return "inconclusive", (
                f"Rounding hides differences of {m.rounding:.0%}. Use float32 or float64, and "
                "centre coordinates that are far from the origin."
            )
        if m.unresolved > _MAX_UNRESOLVED:
            return "inconclusive", (
                f"The receptive field is too small for this mesh, whose cells are up to "
                f"{m.spacing:.2g} wide: in {m.unresolved:.0%} of the domain it holds no "
                f"neighbour even after refinement. {_REFINE}"
            )
        if self._gap_stays():
            return "density-dependent", (
                f"Outputs on uniform and graded meshes stay {percent(gap[-1])} apart. {_WEIGH}"
            )
        if self._is_random():
            return "inconclusive", (
                f"Two runs on one mesh differ by {percent(self.noise[1])}, so the operator is "
                "random or depends on the order of the nodes. Turn off dropout, sampling and any "
                "cap on the neighbours."
            )
        if self._fades():
            return "inconclusive", (
                "The output fades towards zero under refinement. Look for a sum that is both "
                "weighted and averaged, or whose number of terms is capped."
            )
        if max(change[-1], gap[-1]) <= m.rounding:
            return "converges", "The finest meshes give the same output, to within rounding."
        if self._settles() and self._gap_closes():
            rate = "" if self.order is None else f", at order {self.order:.1f}"
            return "converges", (
                f"Uniform and graded meshes approach one limit{rate}. The finest differ by "
                f"{percent(gap[-1])}."
            )
        return "inconclusive", (
            f"The output has not settled: the last refinement changed it by {percent(change[-1])}"
            f", and the graded mesh differs by {percent(gap[-1])}. {_REFINE} A ball with a sharp "
            "edge settles unevenly, above all on a regular grid: give it a mollifier."
        )

    def _grows(self) -> bool:
        """Whether the steps keep one direction and do not shrink, so that their sum has no limit.

        A field that the mesh is only beginning to resolve does that for a level or two, and so
        does one that shrinks from the size of the domain. Those must also swell the output.
        A maximum takes small steps of any ratio, so small ones must come from counting nodes.
        """
        m, change = self.measurement, self.change
        if change[-2] <= m.rounding or (change[1:] < 0.9 * change[:-1]).any():
            return False
        swells = bool((self.size[-2:] > 1.5 * self.size[-3:-1]).all())
        steady_field = m.unresolved <= _MAX_UNRESOLVED and not self._collapses()
        aligned = bool(self.steps[-2] @ self.steps[-1] > 0.7 * change[-2] * change[-1])
        material = bool(change[-1] > _MIN_GROWTH or self.repetition[-1] > m.rounding)
        return swells or (steady_field and aligned and material)

    def _collapses(self) -> bool:
        """Whether the reach at most probes has halved, over the last level or the last two.

        Silence is no evidence: a probe may sit where a ReLU is off, or its echo may have sunk
        below rounding on the last level.
        """
        reach = self.measurement.reach
        if not reach[-1].any():
            reach = reach[:-1]
        ratio = (reach[-1] / reach[-3:-1].amax(0))[reach[-1] > 0]
        return 2 * int((ratio < _SHRINKS).sum()) > len(ratio)

    def _fades(self) -> bool:
        return bool(self.size[-1] < _SHRINKS * self.size[-2])

    def _is_random(self) -> bool:
        """Noise that fades under refinement, as from ties between neighbours, is allowed."""
        first, last = self.noise.tolist()
        return last > max(self.measurement.rounding, _SHRINKS * first)

    def _counts_nodes(self) -> bool:
        """Whether repeating nodes has an effect that does not fade as an error of the mesh does.

        Either it or the graded gap persists, or a sum saturates: the effect ends abruptly, or
        shows on a single point.
        """
        m, effect = self.measurement, self.repetition
        if m.unresolved > _MAX_UNRESOLVED or self._is_random():
            return False
        clear = effect > 10 * m.rounding
        if (clear[:-1] & (effect[1:] < _SATURATES * effect[:-1])).any():
            return True
        if m.counting > max(_MIN_COUNTING, 10 * m.rounding) and not self._fades():
            return True
        return bool(clear[-1] and (effect[-1] > _STAYS * effect[-2] or not self._gap_closes()))

    def _repetition_fades(self) -> bool:
        """A single fall may be chance, so it takes two."""
        effect = self.repetition[-3:]
        falls = len(effect) == 3 and (effect[1:] < _SHRINKS * effect[:-1]).all()
        return bool(falls or effect[-1] <= self.measurement.rounding)

    def _gap_stays(self) -> bool:
        gap = self.gap
        drift = (self.gaps[-1] - self.gaps[-2]).norm()
        floor = max(self.measurement.rounding, float(self.change[-1]))
        return bool(gap[-1] > floor and gap[-1] > _STAYS * gap[-2] and drift < _STAYS * gap[-1])

    def _gap_closes(self) -> bool:
        return bool(self.gap[-1] <= max(self.measurement.rounding, _SHRINKS * float(self.gap[-2])))

    def _settles(self) -> bool:
        change = self.change
        if change[-1] <= self.measurement.rounding:
            return True
        falls = self.order is not None and 2**-self.order < _SHRINKS
        return bool(falls and change[-1] < min(_MAX_CHANGE, float(change[-2])))


def percent(fraction: float | Tensor) -> str:
    return f"{100 * float(fraction):.2g}%" if fraction < 0.1 else f"{float(fraction):,.0%}"


def _order(change: Tensor, rounding: float) -> float | None:
    """The slope of the last three changes that stand above rounding, if they fall."""
    levels = (change > rounding).nonzero().flatten().tolist()[-3:]
    if len(levels) < 2:
        return None
    first, last = levels[0], levels[-1]
    order = math.log2(change[first] / change[last]) / (last - first)
    return order if order > 0 else None
