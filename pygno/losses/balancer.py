"""Weights for the terms of a loss that make them count alike."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from pygno.checks import check_count
from pygno.nn.base import WideBuffers
from pygno.ops import ranks


class LossBalancer(WideBuffers):
    """A weighted sum of losses, with weights that follow the training.

    A term's weight is inversely proportional to a running mean of its size, and the weights add up
    to one. The size is the norm of the term's gradient in ``parameters`` (Wang et al., arXiv
    2308.08468), or without them its value. In eval mode, or without gradients, the weights stay.

    Args:
        names: Those of the terms.
        parameters: The model's. Each update then costs one more backward pass for each term.
        momentum: The share of the running mean that an update keeps.
        every: Update on one call in this many.
    """

    sizes: Tensor
    calls: Tensor

    def __init__(
        self,
        names: Iterable[str],
        parameters: Iterable[Tensor] | None = None,
        *,
        momentum: float = 0.9,
        every: int = 1,
    ) -> None:
        super().__init__()
        self.names, self.every = tuple(names), check_count(every, "every")
        if isinstance(names, str) or not self.names or len(set(self.names)) < len(self.names):
            raise ValueError(f"names must list each term once, not {names!r}.")
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be at least 0 and less than 1, not {momentum!r}.")
        self.momentum = momentum
        self._watched = None if parameters is None else tuple(parameters)
        if self._watched == ():
            raise ValueError("parameters is empty. An iterator can be used only once.")
        self.register_buffer("sizes", torch.zeros(len(self.names)))
        self.register_buffer("calls", torch.tensor(0))

    @property
    def weights(self) -> Tensor:
        """In the order of ``names``. A term that has had no size yet counts as the largest."""
        sizes = self.sizes.where(self.sizes > 0, self.sizes.max())
        return sizes.clamp(min=torch.finfo(sizes.dtype).tiny).log().neg().softmax(0)

    def forward(self, terms: Mapping[str, Tensor]) -> Tensor:
        """The weighted sum of one scalar for each name."""
        if not isinstance(terms, Mapping) or terms.keys() != set(self.names):
            raise ValueError(f"terms must map each of {list(self.names)} to its loss.")
        losses = [terms[name] for name in self.names]
        if not all(isinstance(loss, Tensor) and loss.dim() == 0 for loss in losses):
            raise ValueError("each term must be a scalar tensor. Reduce it first.")
        if self.training and torch.is_grad_enabled():
            if int(self.calls) % self.every == 0:
                self._update(torch.stack([self._size(loss) for loss in losses]).to(self.sizes))
            self.calls += 1
        values = torch.stack(losses)
        return (self.weights.to(values) * values).sum()

    def _size(self, loss: Tensor) -> Tensor:
        if self._watched is None:
            return loss.detach().abs()
        trained = [parameter for parameter in self._watched if parameter.requires_grad]
        if not (trained and loss.requires_grad):
            return loss.new_zeros(())
        grads = torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True)
        norms = [ranks.total(grad).norm().to(loss) for grad in grads]
        return torch.stack(norms).norm() / ranks.place()[1]

    def _update(self, sizes: Tensor) -> None:
        """A size of zero, or one from a step that overflowed, says nothing of a term's scale."""
        blended = sizes.lerp(self.sizes, self.momentum).where(self.sizes > 0, sizes)
        self.sizes.copy_(blended.where(sizes.isfinite() & (sizes > 0), self.sizes))

    def extra_repr(self) -> str:
        return f"{list(self.names)}, by {'value' if self._watched is None else 'gradient'}"
