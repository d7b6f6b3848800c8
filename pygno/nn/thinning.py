"""Ball layers at a cost that is linear in the number of points."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import nn

from pygno.checks import check_choice, check_positive
from pygno.nn.ball import BallLayer
from pygno.nn.neighborhoods import Thinning

Operator = TypeVar("Operator", bound=nn.Module)


def thin_sources(
    operator: Operator, fraction: float | None = 0.25, *, method: str = "coarsen"
) -> Operator:
    """Lets every ball layer integrate over one source for each cell of a lattice fixed in space.

    A ball then holds a bounded number of sources however fine the mesh is, so the cost is linear
    in the number of points. Where no two points share a cell, nothing changes. The operator still
    answers at every point, and ignores a given ``edge_index``. :func:`pygno.refinement_study`
    reports the error that this adds. Derivatives in the queries suffer far more than values do.

    Args:
        operator: A layer with a radius, or any module that holds some, trained or not. It is
            changed in place, and its state dict is not.
        fraction: The side of a cell over each layer's radius, at most 0.5. None undoes the change.
        method: ``"coarsen"`` puts each cell's weight and mean value at its centre of mass, which
            adds an error of the order of ``fraction ** 2``. ``"sample"`` draws one point of each
            cell by weight, anew for each call or :class:`Geometry`, also in eval mode. Sums
            over a ball are then unbiased, and obey the laws in expectation; a normalised layer
            divides two such sums.

    Returns:
        The operator.
    """
    if not isinstance(operator, nn.Module):
        raise TypeError(f"operator must be a torch.nn.Module, not {type(operator).__name__}.")
    check_choice(method, ("coarsen", "sample"), "method")
    if fraction is not None and check_positive(fraction, "fraction") > 0.5:
        raise ValueError(
            f"fraction must be at most 0.5, not {fraction}, or a ball may lose all its sources."
        )
    if not (layers := list(ball_layers(operator))):
        raise ValueError(
            f"{type(operator).__name__} has nothing to thin: it is linear in the points already, "
            "or has no layer with a radius. Thinning serves models such as GNO."
        )
    for layer in layers:
        layer._thinning = None if fraction is None else Thinning(float(fraction), method)
    return operator


@contextmanager
def unthinned(layers: Iterable[BallLayer]) -> Iterator[None]:
    before = {layer: layer._thinning for layer in layers}
    try:
        for layer in before:
            layer._thinning = None
        yield
    finally:
        for layer, thinning in before.items():
            layer._thinning = thinning


def ball_layers(module: nn.Module) -> Iterator[BallLayer]:
    """Leaves out those of a model that works on points of its own, which is linear already."""
    if isinstance(module, BallLayer) and module.radius is not None:
        yield module
    if not getattr(module, "_has_own_points", False):
        for child in module.children():
            yield from ball_layers(child)
