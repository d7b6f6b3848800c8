"""The batch of each training step. It depends on the seed and the step, so a run can resume."""

import random
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import Dataset

from pygno.training.config import Config
from pygno.training.data.sample import Sample, collated
from pygno.training.data.sampling.drawing import counts_of, drawn_with_peaks
from pygno.training.data.sampling.pools import read_draw, times_in
from pygno.training.data.schema import channels
from pygno.training.data.splitting import case_order
from pygno.training.data.store import Store, StoredTensor

# A curriculum starts with this fraction of the points, and has them all from half-way on.
_FIRST_POINTS = 0.25


class Batches(Dataset[tuple[Sample, float]]):
    """One rank's cases of each step, and the fraction of the step that they are.

    The index is the step and the fraction of the run that is done by then.
    """

    def __init__(
        self,
        store: Store,
        pools: dict[int, list[StoredTensor]],
        training: list[int],
        config: Config,
        rank: int,
        ranks: int,
    ) -> None:
        self.store, self.pools, self.training = store, pools, training
        self.settings, self.rank, self.ranks = config.settings, rank, ranks
        self.counts = {k: counts_of(read_draw(store, pools[k], 0, 0, 1)) for k in training}
        self.most_points = max(map(sum, self.counts.values()))
        state = config.x.std[-channels(config.targets) :]
        self.noise = self.settings.noise * torch.tensor(state, dtype=torch.float64)

    def __getitem__(self, index: tuple[int, float]) -> tuple[Sample, float]:
        (step, done), size, seed = index, self.settings.batch_size, self.settings.seed
        places = (divmod(k, len(self.training)) for k in range(step * size, (step + 1) * size))
        chosen = [
            self.training[case_order(seed, epoch, len(self.training))[k]] for epoch, k in places
        ]
        growth = _FIRST_POINTS ** max(0, 1 - 2 * done) if self.settings.curriculum else 1
        points = max(1, round(growth * self.most_points))
        costs = [min(points, sum(self.counts[i])) for i in chosen]
        own = assign_to_ranks(costs, self.ranks)[self.rank]
        # A rank without cases must still take part in the backward pass.
        streams = {k: random.Random(f"{seed} step {step} case {k}") for k in own or [0]}
        draws = [self._draw(chosen[k], points, stream) for k, stream in streams.items()]
        return collated(draws), len(own) / size

    def one_of_each(self, most: int) -> Iterator[Sample]:
        """Batches with a draw of each of at most so many training cases, the same on every rank."""
        cases, size = self.training[:most], self.settings.batch_size
        for start in range(0, len(cases), size):
            stream = random.Random(f"{self.settings.seed} from case {start}")
            yield collated(
                [self._draw(k, self.most_points, stream) for k in cases[start : start + size]]
            )

    def spectra(self) -> Tensor:
        """Of the walls of each training case."""
        return torch.cat([self.store.read(self.pools[i][-1:])[0] for i in self.training])

    def _draw(self, index: int, points: int, stream: random.Random) -> Sample:
        torch.default_generator.manual_seed(stream.getrandbits(63))
        pool, span = self.pools[index], 1 + (self.settings.rollout or 0)
        draws, times = pool[0].shape[0], times_in(pool)
        sample = read_draw(
            self.store, pool, stream.randrange(draws), stream.randrange(times - span + 1), span
        )
        if points < (size := sum(self.counts[index])):
            counts = [max(1, count * points // size) for count in self.counts[index]]
            sample = drawn_with_peaks(sample, counts, 1)
        if self.settings.noise:
            sample.y[:, :, 0] += self.noise * torch.randn_like(sample.y[:, :, 0])
        return sample


def assign_to_ranks(costs: list[int], ranks: int) -> list[list[int]]:
    """Each rank's items. The costliest go first, each to the rank that has least so far."""
    assigned: list[list[int]] = [[] for _ in range(ranks)]
    for item in sorted(range(len(costs)), key=lambda k: -costs[k]):
        min(assigned, key=lambda items: sum(costs[k] for k in items)).append(item)
    return [sorted(items) for items in assigned]
