"""Which cases are held out, and the order in which the others are trained on."""

import functools
import random
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from pygno.training.data.study import Study


class Split(NamedTuple):
    """The cases of one or two studies, and their numbers on each side.

    Attributes:
        is_fixed: Whether the user chose the sides, so that no case may change its own.
    """

    cases: list[tuple[Study, int]]
    training: list[int]
    held_out: list[int]
    is_fixed: bool

    def name(self, number: int) -> str:
        study, index = self.cases[number]
        return study.names[index]

    def without(self, numbers: Container[int]) -> "Split":
        training, held_out = ([k for k in side if k not in numbers] for side in self[1:3])
        if not training:
            raise ValueError("no case is left to train on.")
        return self._replace(training=training, held_out=held_out)


def split_study(study: Study, validation: float | Study, group_by: str | None, seed: int) -> Split:
    cases = [(study, index) for index in range(len(study))]
    if isinstance(validation, Study):
        if both := study.identities() & validation.identities():
            raise ValueError(
                f"{len(both):,} of the cases for validation are also trained on. Give other cases."
            )
        others = [(validation, index) for index in range(len(validation))]
        numbers = list(range(len(cases + others)))
        return Split(cases + others, numbers[: len(cases)], numbers[len(cases) :], True)
    groups = range(len(study)) if group_by is None else study.column(group_by)
    if group_by is not None and validation and len(set(groups)) == 1:
        raise ValueError(f"all cases have one value of {group_by!r}, so none can be held out.")
    return Split(cases, *split(groups, validation, seed), group_by is not None)


def split(groups: Sequence[Hashable], validation: float, seed: int) -> tuple[list[int], list[int]]:
    """The cases to train on and to validate with. Each side gets a group, if it can and should."""
    members = defaultdict(list)
    for case, group in enumerate(groups):
        members[group].append(case)
    in_order, held = list(members.values()), list[int]()
    wanted = max(round(validation * len(groups)), validation > 0)
    for cases in (in_order[k] for k in case_order(seed, -1, len(members))[:-1]):
        if len(held) + len(cases) / 2 <= wanted or (wanted and not held):
            held += cases
    return sorted({*range(len(groups))} - {*held}), sorted(held)


@functools.lru_cache(maxsize=2)
def case_order(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"{seed} epoch {epoch}").sample(range(count), count)
