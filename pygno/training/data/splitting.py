"""Which cases are held out, and the order in which the others are trained on."""

import functools
import random


def split(count: int, validation: float, seed: int) -> tuple[list[int], list[int]]:
    """The cases to train on and those to validate with. Each gets one, if it can and should."""
    held = min(count - 1, max(round(validation * count), validation > 0))
    order = case_order(seed, -1, count)
    return sorted(order[held:]), sorted(order[:held])


@functools.lru_cache(maxsize=2)
def case_order(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"{seed} epoch {epoch}").sample(range(count), count)
