"""Draws of each case, made ahead with their geometry, so that a step only has to fetch some."""

import math

import torch

from pygno.models.parts.walls import Walls
from pygno.training.data.reading import POOL, Reading, Report
from pygno.training.data.sample import Sample
from pygno.training.data.sampling.drawing import counts_of, drawn_with_peaks
from pygno.training.data.store import Store, StoredTensor
from pygno.training.network import Network


def points_in_a_draw(network: Network) -> list[int]:
    """The most of each location. Beside targets in the domain, a patch gets a quarter as many."""
    schema, most = network.schema, network.config.settings.max_points
    if any(field.location == schema.source for field in schema.targets):
        return [most if at.patch is None else math.ceil(most / 4) for at in schema.locations]
    # One source still gives the parameters.
    return [most if network.reads_volume else 1] + [most] * (len(schema.locations) - 1)


def write_pools(
    reading: Reading, rounds: Store, pools: Store, network: Network, report: Report
) -> dict[int, list[StoredTensor]]:
    """For each training case a ``Sample`` with a row for each draw. A held-out one stays whole."""
    points, written = points_in_a_draw(network), {}
    for done, (index, stored) in enumerate(reading.cases.items()):
        report(done / len(reading.cases), "Preparing")
        sample = Sample(*rounds.read(stored.rounds))
        if network.reads_walls:
            *walls, x, _ = rounds.read(stored.walls)
            sample = network.with_walls(sample, Walls(*walls), x)
        written[index] = pools.write(sample if index in reading.held_out else _pool(sample, points))
    return written


def _pool(rounds: Sample, points: list[int]) -> Sample:
    """Enough draws from each round to pass over its points: a few times, if the rounds are few."""
    passes = [n / m for n, m in zip(counts_of(rounds), points, strict=True) if 1 < m < n]
    repeats = min(4, max(1, POOL // rounds.location.numel()))
    draws = math.ceil(repeats * max(passes)) if passes else 1
    each_round = (rounds.rows(slice(k, k + 1)) for k in range(len(rounds.pos)))
    parts = [drawn_with_peaks(one, points, draws) for one in each_round]
    *at_points, _ = zip(*parts, strict=True)
    pool = Sample._make([*map(torch.cat, at_points), rounds.spectrum[:1]])
    # A row for each time of each draw, so that a few times of a long series lie together.
    return pool._replace(**{k: getattr(pool, k).transpose(1, 2).flatten(0, 1) for k in "xy"})


def times_in(pool: list[StoredTensor]) -> int:
    return pool[Sample._fields.index("y")].shape[0] // pool[0].shape[0]


def read_draw(store: Store, pool: list[StoredTensor], draw: int, start: int, times: int) -> Sample:
    """One draw, at some consecutive times."""
    *at_points, x, y, offsets, spectrum = pool
    first = draw * times_in(pool) + start
    parts = [store.rows(entry, draw, 1) for entry in at_points]
    parts += [store.rows(entry, first, times).transpose(0, 1)[None] for entry in (x, y)]
    return Sample._make([*parts, store.rows(offsets, draw, 1), store.rows(spectrum, 0, 1)])
