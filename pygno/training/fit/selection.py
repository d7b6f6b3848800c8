"""What the errors say of a run: whether it has overfitted, or has not learned its cases."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from pygno.training.evaluation.tables import verdict

_STANDARD_ERRORS = 2
# How far a case's loss is taken to move between checkpoints, before the cases tell.
_PRIOR_NOISE = 0.15
_FITTED = 0.1  # a relative error below which the training cases count as learned


def is_clearly_worse(losses: Sequence[float], best: Sequence[float]) -> bool:
    """Whether the held-out cases' losses have risen by more than their scatter explains.

    The least of many noisy figures is a lucky one. Early weights that happen to suit two or three
    cases are worse on all the others.
    """
    if not all(map(math.isfinite, losses)):
        return True
    rises = [loss - least for loss, least in zip(losses, best, strict=True)]
    mean, prior = statistics.fmean(rises), _PRIOR_NOISE * statistics.fmean(best)
    scatter = math.hypot(prior, *(rise - mean for rise in rises))
    return mean > _STANDARD_ERRORS * scatter / len(rises)


def poor_fit(row: Mapping[str, Any], linear_in: Sequence[str]) -> str | None:
    """A warning, from the row of the history whose weights are kept."""
    training = row.get("training", 0)
    if message := verdict([s for s in row.get("scores", []) if s["kind"] != "peak"]):
        advice = "Train for longer, or with a lower learning rate."
        if training < _FITTED and row["validation"] >= row["baseline"]:
            advice = "It fits its training cases, so it needs more of them."
        return f"on the held-out cases, {message[0].lower()}{message[1:]} {advice}"
    if training > 1:
        return (
            f"the model misses its own training cases by {training:,.0%} of their deviation, so it "
            "is no better than a constant. Train for longer, or with a lower learning rate."
        )
    if linear_in and training > _FITTED:
        return (
            f"the model misses its own training cases by {training:.0%}. Unless a longer run mends "
            f"that, the targets are not linear in {', '.join(linear_in)}, or a load is left out."
        )
    return None
