"""The held-out cases: their scores, their losses, and the deviations that they calibrate."""

from typing import NamedTuple

import torch

from pygno.training.data.reading import Reading
from pygno.training.data.sample import Sample
from pygno.training.data.store import Store, StoredTensor
from pygno.training.evaluation.scores import CaseScore, Score, entries_of, scores_of
from pygno.training.fit.job import Job
from pygno.training.fit.loss import Objective
from pygno.training.network import Network
from pygno.training.uncertainty import ErrorModel, ErrorPattern, calibrated, error_ratios


class Validation(NamedTuple):
    scores: list[Score]
    losses: list[float]
    errors: ErrorModel | None


class HeldOut:
    """Each rank takes its share of the cases, and all get the same result."""

    def __init__(
        self,
        reading: Reading,
        rounds: Store,
        store: Store,
        pools: dict[int, list[StoredTensor]],
        job: Job,
    ) -> None:
        """What is needed of ``rounds`` is copied to ``store``."""
        self._store, self._job, self._cases = store, job, []
        for index in reading.held_out:
            regions = reading.cases[index].regions
            weights = store.write(rounds.read([*regions.values()]))
            self._cases.append((pools[index], [*regions], weights))

    def __len__(self) -> int:
        return len(self._cases)

    @torch.no_grad()
    def validate(
        self, network: Network, objective: Objective, pattern: ErrorPattern | None = None
    ) -> Validation:
        results = []
        for points, names, weights in self._cases[self._job.rank :: self._job.size]:
            sample = Sample(*self._store.read(points)).to(network.device)
            regions = dict(zip(names, self._store.read(weights), strict=True))
            out, truth = network.beside_truth(sample)
            entries = entries_of(network.config, sample, regions, out, truth)
            ratios = error_ratios(network, pattern, sample, out, truth)
            results.append((entries, objective(sample, out, truth)[0].item(), ratios.tolist()))
        by_rank = self._job.gathered(results)
        in_order = [by_rank[k % len(by_rank)][k // len(by_rank)] for k in range(len(self))]
        if not in_order:
            return Validation([], [], None)
        all_entries, losses, all_ratios = zip(*in_order, strict=True)
        return Validation(
            scores_of([[CaseScore(*entry) for entry in case] for case in all_entries]),
            [*losses],
            calibrated(
                network, pattern, [torch.tensor(r, dtype=torch.float64) for r in all_ratios]
            ),
        )
