"""What training minimises."""

from torch import Tensor

from pygno.training.data.sample import Sample, target_weights
from pygno.training.evaluation.errors import mean_squares, usual_sizes
from pygno.training.network import Network

_FAINT = 0.1  # of a target's usual size: no case's error is relative to less
_SCALAR_WEIGHT = 0.2  # of a number for the whole case, beside a field


def training_loss(network: Network, sample: Sample) -> tuple[Tensor, Tensor]:
    """Each target's relative error in units of what there is to learn of it; and their plain mean.

    A large mean would otherwise hide a pressure beside a velocity.
    """
    out, truth = network.beside_truth(sample)
    weight = target_weights(sample, sample.importance, network.schema)
    error, size = (mean_squares(f, weight, network.schema.targets) for f in (out - truth, truth))
    is_scalar, usual_square, variance = usual_sizes(network.config, out)
    # An unloaded case, whose truth is zero or nearly so, must not swamp the others.
    size = size.where((size > 0) & ~is_scalar, usual_square)
    size = size.clamp(min=_FAINT**2 * usual_square + 1e-300)
    relative = (error / size + 1e-30).sqrt()
    size_over_spread = (usual_square / variance).where(variance > 0, 0).sqrt()
    loss = relative * size_over_spread
    loss = loss.where(~is_scalar, _SCALAR_WEIGHT * loss)
    return loss.mean(), relative.detach().mean()
