"""Whether a surrogate's answer depends on the mesh."""

import dataclasses
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.models import GNO
from pygno.refinement import RefinementReport, refinement_study
from pygno.training.data.case import Case
from pygno.training.data.schema import NODES
from pygno.training.data.study import flattened
from pygno.training.evaluation.out_of_distribution import unfamiliar
from pygno.training.surrogate import Surrogate


def study_surrogate(
    model: Surrogate, data: Data, max_nodes: int | None, **options: Any
) -> RefinementReport:
    """In standard units: a large mean would hide the output's changes, as would a series' state."""
    config, flat = model._config, flattened(data, [], model.dim)
    data = flat.mesh if flat else data
    for message in unfamiliar(config, model.radius, *Case(data).points(NODES)):
        warnings.warn(message, stacklevel=1)
    mean, std, least, most = torch.tensor(dataclasses.astuple(config.x), dtype=torch.float64)
    flags = [field.is_logarithmic for field in config.schema.reads for _ in range(field.channels)]
    is_logarithmic = torch.tensor(flags, dtype=torch.bool)

    def standardized(mesh: Data) -> Tensor:
        standard = mesh.x[:, None, : model.in_channels]
        over_decades = least * (most / least) ** (0.5 + standard / math.sqrt(12))
        x = over_decades.where(is_logarithmic, mean + std * standard)
        sample = model._sample(Case(mesh.update({"origin": data.origin})), x, [NODES])
        return model._network.standard_answer(sample, sample.x[:, :, 0])[0]

    standardized.__name__ = type(model.model).__name__
    # Only a GNO forms pairs of nodes.
    budget = max_nodes or (25_000 if isinstance(model.model, GNO) else 100_000)
    channels = max(1, model.in_channels)
    return refinement_study(standardized, data, in_channels=channels, max_nodes=budget, **options)
