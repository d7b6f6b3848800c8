"""How many derivatives in the query points are about to be taken, for the layers to know."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor


class Request(NamedTuple):
    leaf: Tensor
    order: int
    is_final: bool


requests: list[Request] = []


@contextmanager
def query_derivatives(leaf: Tensor, order: int, is_final: bool) -> Iterator[None]:
    """Announce that what is computed inside will be differentiated ``order`` times in ``leaf``.

    ``is_final`` promises that nothing will ask for more derivatives in it than these.
    """
    requests.append(Request(leaf, order, is_final))
    try:
        yield
    finally:
        requests.pop()
