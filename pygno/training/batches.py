"""The batch of each training step. It depends on the seed and the step, so a run can resume."""

import functools
import random

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pygno.quadrature.coarsening import coarsen
from pygno.training.config import Config, channels
from pygno.training.examples import Example, Examples
from pygno.transforms.sampling import chances, draw

# The share of the examples whose points leave the nodes.
_JITTERED = 0.9
# A curriculum starts with this share of the points, and has them all from half-way on.
_FIRST_POINTS = 0.25


class Batches:
    def __init__(self, examples: Examples, members: list[int], nodes: int, config: Config) -> None:
        """``members`` are the training examples, of which the largest has ``nodes`` nodes."""
        self.examples, self.members, self.settings = examples, members, config.settings
        self.points = min(nodes, self.settings.max_points)
        state = config.x.std[-channels(config.targets) :]
        self.noise = self.settings.noise * torch.tensor(state, dtype=torch.float64)

    def at(self, step: int, progress: float, rank: int = 0, ranks: int = 1) -> Batch:
        """One rank's examples. Its ``share`` says what part of the step they are."""
        size, seed = self.settings.batch_size, self.settings.seed
        share = _FIRST_POINTS ** max(0, 1 - 2 * progress) if self.settings.curriculum else 1
        places = (divmod(k, len(self.members)) for k in range(step * size, (step + 1) * size))
        chosen = [self.members[_order(seed, epoch, len(self.members))[k]] for epoch, k in places]
        points = max(1, round(share * self.points))
        own = deal([min(points, self.examples.nodes[i]) for i in chosen], ranks)[rank]

        def drawn(k: int) -> Data:
            stream = random.Random(f"{seed} step {step} example {k}")
            torch.default_generator.manual_seed(stream.getrandbits(63))
            return self._draw(self.examples[chosen[k]], points)

        # A rank without examples must still take part in the backward pass.
        batch = Batch.from_data_list([drawn(k) for k in own or [0]])
        return batch.update({"share": len(own) / size})

    def _draw(self, example: Example, points: int) -> Data:
        pos, x, y = example.mesh.pos, example.x, example.y
        if (steps := self.settings.rollout) is not None:
            start = int(torch.randint(y.shape[1] - steps, ()))
            x, y = x[:, start : start + steps + 1], y[:, start : start + steps + 1]
        nodes, factor = thinned(pos, example.importance, points)
        weight, importance = (
            factor * w[nodes] for w in (example.mesh.quad_weight, example.importance)
        )
        if torch.rand(()) < _JITTERED:
            pos, x, y = example.jitter(nodes, pos, x, y)
        else:
            pos, x, y = pos[nodes], x[nodes], y[nodes]
        if self.settings.noise:
            y[:, 0] += self.noise * torch.randn_like(y[:, 0])
        return Data(x, y=y, pos=pos, quad_weight=weight, importance=importance)


def deal(costs: list[int], ranks: int) -> list[list[int]]:
    """Each rank's items. The dearest go first, each to the rank that has least so far."""
    hands: list[list[int]] = [[] for _ in range(ranks)]
    for item in sorted(range(len(costs)), key=lambda k: -costs[k]):
        min(hands, key=lambda hand: sum(costs[k] for k in hand)).append(item)
    return [sorted(hand) for hand in hands]


def thinned(pos: Tensor, importance: Tensor, points: int) -> tuple[Tensor, Tensor]:
    """At most so many nodes, drawn by importance, and the inverse of the chance that each had."""
    (nodes,) = importance.nonzero(as_tuple=True)
    if len(nodes) <= points:
        return nodes, importance.new_ones(len(nodes))
    # Drawn cell by cell, so that each part of the domain keeps nearly its own weight.
    pos, size = pos[nodes] - pos[nodes].amin(0), importance[nodes]
    cell = float(pos.max()) / points ** (1 / pos.shape[1]) or 1.0
    shuffled = torch.randperm(len(nodes))
    order = shuffled[coarsen(pos, size, cell).cluster[shuffled].argsort(stable=True)]
    chance = chances(size[order], points)
    drawn = draw(chance, points)
    return nodes[order[drawn]], 1 / chance[drawn]


def split(count: int, validation: float, seed: int) -> tuple[list[int], list[int]]:
    """The examples to train on and those to validate with. Each gets one, if it can and should."""
    held = min(count - 1, max(round(validation * count), validation > 0))
    order = _order(seed, -1, count)
    return sorted(order[held:]), sorted(order[:held])


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"{seed} epoch {epoch}").sample(range(count), count)
