"""How many derivatives in the query points are about to be taken, for the layers to know."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge


class Request(NamedTuple):
    node: Any  # of the autograd graph
    order: int
    is_final: bool


_requests: ContextVar[tuple[Request, ...]] = ContextVar("requests", default=())


@contextmanager
def query_derivatives(leaf: Tensor, order: int, is_final: bool) -> Iterator[None]:
    """Announce that what is computed inside will be differentiated ``order`` times in ``leaf``.

    ``is_final`` promises that nothing will ask for more derivatives in it than these.
    """
    request = Request(get_gradient_edge(leaf).node, order, is_final)
    token = _requests.set((*_requests.get(), request))
    try:
        yield
    finally:
        _requests.reset(token)


def requested_order(x: Tensor | None) -> int:
    """How many of the announced derivatives pass through ``x``."""
    nodes = _history(x)
    return (
        sum(request.order for request in _requests.get() if request.node in nodes) if nodes else 0
    )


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


def _history(x: Tensor | None) -> set[Any]:
    if x is None or not x.requires_grad or torch.compiler.is_compiling() or not _requests.get():
        return set()
    return ancestors(get_gradient_edge(x).node)
