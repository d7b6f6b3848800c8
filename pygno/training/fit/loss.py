"""What training minimises."""

from torch import Tensor

from pygno.models.boundary import K
from pygno.training.data.sample import Sample, target_weights
from pygno.training.evaluation.errors import mean_squares, usual_sizes
from pygno.training.network import Network

_FAINT = 0.1  # of a target's usual size: no case's error is relative to less


def training_loss(network: Network, sample: Sample) -> tuple[Tensor, Tensor]:
    """Each target's relative error in units of what there is to learn of it; and their plain mean.

    A large mean would otherwise hide a pressure beside a velocity.
    """
    out, truth = network.beside_truth(sample)
    weight = target_weights(sample, sample.importance, network.schema)
    error, size = (mean_squares(f, weight, network.schema.targets) for f in (out - truth, truth))
    is_scalar, typical, variance = usual_sizes(network.config, out)
    # An unloaded case, whose truth is zero or nearly so, must not swamp the others.
    size = size.where((size > 0) & ~is_scalar, typical).clamp(min=_FAINT**2 * typical + 1e-300)
    relative = (error / size + 1e-30).sqrt()
    loss = relative * (typical / variance).where(variance > 0, 0).sqrt()
    loss = loss.where(~is_scalar, K("SC", 0.3) * loss)
    return loss.mean(), relative.detach().mean()
