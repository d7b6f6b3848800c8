"""How many derivatives in the query points are about to be taken, for the layers to know."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge


@dataclass(eq=False)
class DerivativeRequest:
    node: Any  # of the autograd graph
    order: int
    is_final: bool
    is_closed: bool = False


_requests: ContextVar[tuple[DerivativeRequest, ...]] = ContextVar("requests", default=())
_passes: list[None] = []  # No context variable, as a GPU's backward pass has a thread of its own.


@contextmanager
def query_derivatives(leaf: Tensor, order: int, is_final: bool) -> Iterator[DerivativeRequest]:
    """Announce that what is computed inside will be differentiated ``order`` times in ``leaf``.

    ``is_final`` promises that nothing will ask for more derivatives in it than these. If the
    request is no longer final afterwards, the promise was broken and the results are wrong.
    """
    request = DerivativeRequest(get_gradient_edge(leaf).node, order, is_final)
    with _open((*_requests.get(), request)):
        yield request
    request.is_closed = True


@contextmanager
def announced_pass() -> Iterator[None]:
    """Backward passes inside this take derivatives that were announced."""
    _passes.append(None)
    try:
        with _open(()):
            yield
    finally:
        _passes.pop()


def watch_promises(x: Tensor) -> None:
    """Mark the requests as broken if another derivative is taken through ``x`` to be used again."""
    relied_on = _through(x)

    def on_backward(_: Tensor) -> None:
        # Only a backward() into all leaves passes here without being asked to.
        is_asked = not (_passes or torch.autograd._is_checkpoint_valid())
        if is_asked and all(request.is_closed for request in relied_on):
            raise RuntimeError(
                "these queries were made by differentiate, for the derivatives of its order and "
                "no others. Raise the order, or pass queries that require a gradient."
            )
        for request in relied_on:
            if torch.is_grad_enabled() and request in _requests.get():
                request.is_final = False

    x.register_hook(on_backward)


def requested_order(x: Tensor | None) -> int:
    """How many of the announced derivatives pass through ``x``."""
    return sum(request.order for request in _through(x))


def final_order(x: Tensor) -> int:
    """The same, if no other derivative can pass through ``x``; else zero."""
    nodes = _history(x)
    if not nodes:
        return 0
    final = {request.node for request in _requests.get() if request.is_final}
    return requested_order(x) if all(n in final for n in nodes if not n.next_functions) else 0


def ancestors(node: Any) -> set[Any]:
    """A node of the autograd graph, and all that it was computed from."""
    seen, waiting = set(), [node]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return seen


@contextmanager
def _open(requests: tuple[DerivativeRequest, ...]) -> Iterator[None]:
    token = _requests.set(requests)
    try:
        yield
    finally:
        _requests.reset(token)


def _through(x: Tensor | None) -> list[DerivativeRequest]:
    nodes = _history(x)
    return [request for request in _requests.get() if request.node in nodes] if nodes else []


def _history(x: Tensor | None) -> set[Any]:
    if x is None or not x.requires_grad or torch.compiler.is_compiling() or not _requests.get():
        return set()
    return ancestors(get_gradient_edge(x).node) if torch.is_grad_enabled() else set()
