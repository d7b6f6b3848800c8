"""Draws of each case, made ahead with their geometry, so that a step only has to fetch some."""

import math

import torch

from pygno.models.walls import Walls
from pygno.training.data.drawing import drawn
from pygno.training.data.reading import POOL, Reading, Report
from pygno.training.data.sample import Sample
from pygno.training.data.store import Entry, Store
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
) -> dict[int, list[Entry]]:
    """For each training case a ``Sample`` with a row for each draw. A held-out one stays whole."""
    points, written = points_in_a_draw(network), {}
    for done, (index, stored) in enumerate(reading.cases.items()):
        report(done / len(reading.cases), "Preparing")
        sample = Sample(*rounds.read(stored.rounds))
        if network.reads_walls:
            *walls, x = rounds.read(stored.walls)
            sample = network.with_walls(sample, Walls(*walls), x)
        written[index] = pools.write(sample if index in reading.held_out else _pool(sample, points))
    return written


def _pool(rounds: Sample, points: list[int]) -> Sample:
    """Enough draws from each round to pass over its points: a few times, if the rounds are few."""
    counts = rounds.location[0].long().bincount().tolist()
    passes = [n / m for n, m in zip(counts, points, strict=True) if 1 < m < n]
    repeats = min(4, max(1, POOL // rounds.location.numel()))
    draws = math.ceil(repeats * max(passes)) if passes else 1
    parts = [drawn(rounds.rows(slice(k, k + 1)), points, draws) for k in range(len(rounds.pos))]
    *at_points, _ = zip(*parts, strict=True)
    return Sample._make([*map(torch.cat, at_points), rounds.spectrum[:1]])
