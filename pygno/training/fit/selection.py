"""Which weights a run keeps: its latest, unless held-out cases show that it has overfitted."""

import math
import statistics
from collections.abc import Sequence

_STANDARD_ERRORS = 2
# How far a case's loss is taken to move between checkpoints, before the cases tell.
_PRIOR_NOISE = 0.15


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
