"""Derivatives of a callable in its query points, by automatic differentiation.

Row ``j`` of the output ``u`` depends on query ``j`` alone. So one backward pass from a seed ``v``
gives ``Σ v ∂u`` at every query, summed over functions and channels, and a second gives
``Σ v ∂∂u``. Both are linear in ``v``, and their gradients in ``v`` are the terms of the sums. The
number of passes depends on the number of axes, and not on that of the functions.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from pygno.calculus.result import Derivatives, recording
from pygno.ops.backends.tracing import is_eager
from pygno.ops.integral.derivatives import ancestors, announced_pass, query_derivatives


def differentiate_callable(f: Callable[[Tensor], Tensor], query: Tensor, order: int) -> Derivatives:
    if order == 0:
        value = f(query)
        _check_output(value, query)
        return Derivatives(value, query.shape[1], order, lambda: value)
    is_tracked = torch.is_grad_enabled()
    is_final = not (is_tracked and query.requires_grad)
    with recording():
        # A copy, because f may also hold the caller's tensor as its sources.
        leaf = query.detach().clone().requires_grad_() if is_final else query.clone()
        value = _evaluate(f, leaf, order, is_final)
        _check_output(value, leaf)
        _check_connected(value, leaf)
        is_single = value.numel() == len(leaf)
        seed = (torch.ones_like(value) if is_single else _uneven_seed(value)).requires_grad_()
        summed = _pull_back(value, leaf, seed)
    if order > 1 or not is_single:
        _check_twice_differentiable(summed)
    _check_rows(value, leaf, seed, summed)

    @cache
    def summed_second(axis: int) -> Tensor:
        return _pull_back(summed[:, axis], leaf)

    def partial(*axes: int) -> Tensor:
        with recording():
            total = (summed if len(axes) == 1 else summed_second(axes[0]))[:, axes[-1]]
            if is_single:
                out = total.view_as(value).to(value.dtype)
            else:
                out = _pull_back(total, seed, create_graph=is_tracked)
        return out if is_tracked else out.detach()

    return Derivatives(value if is_tracked else value.detach(), leaf.shape[1], order, partial)


def _evaluate(f: Callable[[Tensor], Tensor], leaf: Tensor, order: int, is_final: bool) -> Tensor:
    """``f`` runs again, without the promise, if it turns out to take derivatives of its own."""
    with query_derivatives(leaf, order, is_final) as request:
        value = f(leaf)
    return value if request.is_final == is_final else _evaluate(f, leaf, order, is_final=False)


def _uneven_seed(value: Tensor) -> Tensor:
    """A plain sum of the channels may be constant, as after a softmax, and hide mixed rows."""
    shape = *value.shape[:-2], 1, value.shape[-1]
    draws = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return (0.5 + draws).to(value).expand_as(value).clone()


def _pull_back(
    out: Tensor, x: Tensor, seed: Tensor | None = None, create_graph: bool = True
) -> Tensor:
    """The gradient of ``(seed * out).sum()`` in ``x``; zero if ``out`` does not depend on it."""
    if not out.requires_grad:
        return torch.zeros_like(x)
    seed = torch.ones_like(out) if seed is None else seed
    with announced_pass():
        (grad,) = torch.autograd.grad(
            out, x, seed, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    return torch.zeros_like(x) if grad is None else grad


def _check_output(value: Any, query: Tensor) -> None:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        found = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f"f must return one floating-point tensor, not {found}.")
    if value.dim() < 2 or value.shape[-2] != len(query):
        raise ValueError(
            f"f must return [..., {len(query)}, channels], a row for each query, not "
            f"{list(value.shape)}. For one channel, add an axis with .unsqueeze(-1)."
        )


def _check_connected(value: Tensor, query: Tensor) -> None:
    if value is query or (value == value[..., :1, :]).all():
        return
    if get_gradient_edge(query).node not in ancestors(value.grad_fn):
        raise ValueError(
            "f's output was not computed from its queries, so it has no derivatives in them. Use "
            "its argument, and no detach, no_grad or NumPy on the way."
        )


def _check_twice_differentiable(gradient: Tensor) -> None:
    """Autograd would take what lies behind a ``once_differentiable`` for a constant."""
    if any(node.name() == "torch::autograd::Error" for node in ancestors(gradient.grad_fn)):
        raise ValueError(
            "f uses an operation whose backward pass cannot be differentiated again. "
            "Replace it with torch's own operations."
        )


def _check_rows(value: Tensor, query: Tensor, seed: Tensor, summed: Tensor) -> None:
    """If the rows are independent, scaling a row's seed scales that row's gradient.

    The scales are powers of two, so both passes round alike.
    """
    if len(query) < 2 or value.numel() == 0 or not is_eager(query):
        return
    own = torch.Generator().manual_seed(0)
    scale = torch.tensor([1.0, -1.0, 2.0, -2.0], device="cpu")
    scale = scale[torch.randint(4, (len(query), 1), generator=own, device="cpu")]
    scale[:2, 0] = torch.tensor([1.0, -1.0], device="cpu")
    with torch.no_grad():
        probe = _pull_back(value, query, scale.to(seed) * seed, create_graph=False)
        mismatch = (probe / scale.to(probe) - summed).nan_to_num(0, 0, 0).abs().max()
        extent = (query.amax(0) - query.amin(0)).max()
        size = value.nan_to_num(0, 0, 0).abs().max() * (value.numel() / len(query))
        rounding = 16 * torch.finfo(value.dtype).eps * torch.where(extent > 0, size / extent, 0)
        if mismatch > 1e-3 * summed.nan_to_num(0, 0, 0).abs().max() + rounding:
            raise ValueError(
                "a row of f's output depends on other queries than its own, so it has no "
                "derivative at a point. Pass the queries apart from the sources, as in "
                "layer(x, (pos, query), quad_weight), and take no statistics over them."
            )
