"""The refinement study."""

from numbers import Integral
from typing import Any, NamedTuple

from torch_geometric.data import Data

from pygno.nn.base import Layer
from pygno.refinement.domain import how_cut, mesh_of
from pygno.refinement.measurement import measure
from pygno.refinement.report import RefinementReport, report_of
from pygno.refinement.subject import Operator, subject_of
from pygno.refinement.verdict import Evidence
from pygno.refinement.weights import given_weights

_MAX_INTEGER = 1 << 62


class Options(NamedTuple):
    in_channels: int
    levels: int
    max_nodes: int | None
    seed: int


def refinement_study(
    operator: Operator,
    data: Data,
    *,
    in_channels: int = 1,
    levels: int = 3,
    max_nodes: int | None = None,
    seed: int = 0,
) -> RefinementReport:
    """Tests whether an operator's output depends on how the domain is meshed.

    Smooth random functions are sampled on nested uniform and graded refinements of ``data``, and
    the outputs are compared at its nodes in the L2 norm. The receptive field is measured at each
    level by perturbing the input. The operator runs in eval mode, without gradients, in its own
    dtype and on its own device.

    Args:
        operator: A pygno layer, a module that is called as one, or any callable from ``Data`` to
            one row per node. The ``Data`` holds ``x``, ``pos``, ``quad_weight``, the cells and
            ``face``, and no ``edge_index``.
        data: A mesh, or a cloud, which stands for its convex hull. Only its geometry and its
            ``quad_weight`` are used.
        in_channels: The width of ``x``. If it is left at 1, the operator's attribute of that name
            is used where there is one. Any other value must agree with a layer's own.
        levels: How often the cells are halved, at least 2.
        max_nodes: The most nodes that the operator is given; by default 400,000 for a layer and
            5,000 otherwise. If the refined mesh would have more, a part of it is studied.
        seed: Chooses the functions, the grading and the nodes that are sampled.

    Returns:
        A report with the ``verdict``, the ``reason`` for it and the fitted ``order``.

    Example:
        >>> layer = pygno.nn.GNOConv(1, 8, dim=2, radius=0.3, mollifier="quartic")
        >>> refinement_study(layer, pygno.from_points(torch.rand(200, 2))).verdict
        'converges'
    """
    return study(operator, data, check_options(in_channels, levels, max_nodes, seed))[0]


def study(
    operator: Operator, data: Data, options: Options, radius: float | None = None
) -> tuple[RefinementReport, bool]:
    """The report, and whether it comes from a patch narrower than the operator's ball."""
    mesh = mesh_of(data)
    subject = subject_of(operator, data, mesh)
    subject.ball = subject.ball or radius
    channels = _channels(subject.operator, options.in_channels)
    weights, budget = given_weights(data, mesh), options.max_nodes or subject.max_nodes
    measurement = measure(subject, mesh, weights, channels, options.levels, budget, options.seed)
    num_nodes, notes = how_cut(data, mesh)
    notes += [] if weights is None else weights.notes()
    return report_of(Evidence(measurement), subject.name, num_nodes, notes), measurement.narrow


def check_options(in_channels: int, levels: int, max_nodes: int | None, seed: int) -> Options:
    return Options(
        _integer(in_channels, "in_channels", 1),
        _integer(levels, "levels", 2),
        None if max_nodes is None else _integer(max_nodes, "max_nodes", 1),
        _integer(seed, "seed", 0),
    )


def _integer(value: Any, name: str, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= _MAX_INTEGER:
        raise ValueError(f"{name} must be an integer from {least} to 2**62, not {value!r}.")
    return int(value)


def _channels(operator: Operator, in_channels: int) -> int:
    declared = getattr(operator, "in_channels", None)
    if in_channels == 1 and isinstance(declared, int) and declared > 0:
        return declared
    if isinstance(operator, Layer) and in_channels != declared:
        raise ValueError(
            f"in_channels is {in_channels}, but the layer takes {declared}. Leave it out."
        )
    return in_channels
