"""The optimiser: Adam in the eigenvectors of each matrix's gradient covariances."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

OptimizerFactory = Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer]

_REFRESH = 25  # steps between updates of the eigenvectors, once they have settled
_WIDEST = 1024  # beyond this a side's eigenvectors cost more than they gain
_TINY = 1e-12


class Soap(torch.optim.Optimizer):
    r"""SOAP (Vyas et al., arXiv 2409.11321).

    A matrix with the gradient :math:`G` takes Adam's step in the eigenbasis :math:`Q_L^T G Q_R`.
    The :math:`Q` are the eigenvectors of running means of :math:`G G^T` and :math:`G^T G`. Other
    parameters take Adam's step as it is. A missing gradient counts as zero.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, betas: tuple[float, float]) -> None:
        # The models are small, so a step is bound by its number of calls: stack equal shapes.
        alike = defaultdict(list)
        for p in parameters:
            is_matrix = p.dim() == 2 and max(p.shape) <= _WIDEST and not p.is_complex()
            alike[p.shape if is_matrix else None, p.real.dtype].append(p)
        groups = [
            {"params": group, "is_matrix": bool(shape)} for (shape, _), group in alike.items()
        ]
        super().__init__(groups, {"lr": lr, "betas": betas})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and closure()
        with torch.no_grad():
            for group in self.param_groups:
                parameters, state = group["params"], self.state[group["params"][0]]
                gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
                if group["is_matrix"]:
                    gradient = torch.stack(gradients)
                    steps = _adam_in_eigenbasis(gradient, state, *group["betas"])
                else:
                    gradient = torch.cat([_real(part).flatten() for part in gradients])
                    parameters = [*map(_real, parameters)]
                    steps = _adam(gradient, state, *group["betas"])
                parts = steps.flatten().split([p.numel() for p in parameters])
                own = [part.view_as(p) for p, part in zip(parameters, parts, strict=True)]
                torch._foreach_sub_(parameters, own, alpha=group["lr"])
        return loss


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _adam(gradient: Tensor, state: dict[str, Tensor], fast: float, slow: float) -> Tensor:
    if "step" not in state:
        state["step"] = torch.zeros((), device="cpu")
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    count = int(state["step"].add_(1))
    state["mean"].lerp_(gradient, 1 - fast)
    state["square"].mul_(slow).addcmul_(gradient, gradient, value=1 - slow)
    size = state["square"].sqrt().add_(_TINY).mul_((1 - fast**count) / (1 - slow**count) ** 0.5)
    return torch.div(state["mean"], size, out=size)


def _adam_in_eigenbasis(
    gradient: Tensor, state: dict[str, Tensor], fast: float, slow: float
) -> Tensor:
    """For a stack of matrices. The first gradient only finds the eigenvectors."""
    factors = {"left": gradient, "right": gradient.mT}
    if not state:
        for side, factor in factors.items():
            covariance = factor @ factor.mT
            state[side] = (1 - slow) * covariance
            vectors = torch.linalg.eigh(covariance.double()).eigenvectors
            state[f"{side}_basis"] = vectors.flip(-1).to(gradient).contiguous()
        return torch.zeros_like(gradient)

    left, right = state["left_basis"], state["right_basis"]
    step = left.bmm(_adam(left.mT.bmm(gradient).bmm(right), state, fast, slow)).bmm(right.mT)
    for side, factor in factors.items():
        state[side].baddbmm_(factor, factor.mT, beta=slow, alpha=1 - slow)
    count = int(state["step"])
    if count % min(1 + count // 10, _REFRESH) == 0:
        _refresh(state, "left")
        _refresh(state, "right")
    return step


def _refresh(state: dict[str, Tensor], side: str) -> None:
    """One power iteration. Adam's means follow the eigenvectors into their new places."""
    old = state[f"{side}_basis"]
    image = state[side] @ old
    order = (old * image).sum(-2).argsort(descending=True, stable=True)
    # Laid out as a checkpoint gives it back, so that a resumed run rounds alike.
    new = torch.linalg.qr(_reordered(image, order[:, None], -1)).Q.contiguous()
    state[f"{side}_basis"] = new
    if side == "left":
        state["mean"] = new.mT @ old @ state["mean"]
        state["square"] = _reordered(state["square"], order[:, :, None], -2)
    else:
        state["mean"] = state["mean"] @ old.mT @ new
        state["square"] = _reordered(state["square"], order[:, None], -1)


def _reordered(stack: Tensor, order: Tensor, dim: int) -> Tensor:
    return stack.gather(dim, order.expand_as(stack))
