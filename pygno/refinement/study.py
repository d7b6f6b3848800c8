"""The refinement study."""

from torch_geometric.data import Data

from pygno.refinement.domain import mesh_of
from pygno.refinement.measurement import measure
from pygno.refinement.report import RefinementReport, report_of
from pygno.refinement.subject import Operator, subject_of
from pygno.refinement.verdict import Evidence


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
        operator: A pygno layer, or any callable from ``Data`` to one row per node. The ``Data``
            holds ``x``, ``pos``, ``quad_weight``, the cells and ``face``, and no ``edge_index``.
        data: A mesh, or a cloud, which stands for its convex hull. Only its geometry is used.
        in_channels: The width of ``x``. If it is left at 1, the operator's attribute of that name
            is used where there is one.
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
    _check_at_least(1, in_channels=in_channels, max_nodes=1 if max_nodes is None else max_nodes)
    _check_at_least(2, levels=levels)
    _check_at_least(0, seed=seed)
    mesh = mesh_of(data)
    subject = subject_of(operator, data, mesh)
    declared = getattr(operator, "in_channels", None)
    if in_channels == 1 and isinstance(declared, int) and declared > 0:
        in_channels = declared
    measurement = measure(subject, mesh, in_channels, levels, max_nodes or subject.max_nodes, seed)
    return report_of(Evidence(measurement), subject.name, len(data.pos))


def _check_at_least(least: int, **arguments: int) -> None:
    for name, value in arguments.items():
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
