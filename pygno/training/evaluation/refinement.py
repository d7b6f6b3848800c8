"""Whether a surrogate's answer depends on the mesh."""

import warnings
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from pygno.models import GNO
from pygno.refinement import RefinementReport, refinement_study
from pygno.training.data.case import Case
from pygno.training.data.schema import NODES
from pygno.training.data.study import flattened
from pygno.training.surrogate import Surrogate


def study_surrogate(
    model: Surrogate, data: Data, max_nodes: int | None, **options: Any
) -> RefinementReport:
    """In standard units: a large mean would hide the output's changes, as would a series' state."""
    predictor, flat = model._predictor, flattened(data, [], model.dim)
    data, network = flat.mesh if flat else data, predictor.network
    for message in predictor.geometry_faults(Case(data)):
        warnings.warn(message, stacklevel=1)

    def standardized(mesh: Data) -> Tensor:
        mesh = mesh.update({"origin": data.origin}).to(network.device)
        x = network.scaling.in_units(mesh.x[:, None, : model.in_channels].double())
        sample = predictor.sample(Case(mesh), x, [NODES])
        return network.standardized_output(sample, sample.x[:, :, 0])[0]

    standardized.__name__ = type(model.model).__name__
    # Only a GNO forms pairs of nodes.
    budget = max_nodes or (25_000 if isinstance(model.model, GNO) else 100_000)
    channels = max(1, model.in_channels)
    return refinement_study(standardized, data, in_channels=channels, max_nodes=budget, **options)
