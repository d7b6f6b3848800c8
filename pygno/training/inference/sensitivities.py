"""How a prediction changes with the parameters, and with the shape."""

import copy
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import MeshData, point_field_key
from pygno.mesh.attributes import unit
from pygno.mesh.cells import dim_of
from pygno.mesh.walls import mean_normals
from pygno.quadrature import from_cells
from pygno.training.data.case import Case
from pygno.training.data.schema import CASE, Field
from pygno.training.inference.predictor import Parameters, Predictor
from pygno.training.surrogate import Surrogate
from pygno.transforms import ComputeWeights


@dataclass(frozen=True)
class Sensitivity:
    r"""The derivatives of one predicted number :math:`J`.

    Attributes:
        name: What it is, such as ``CL`` or ``peak of stress``.
        value: Its value.
        parameters: Its derivative in each input that is one number or vector for the whole case.
        boundary: The walls as a mesh, with ``normal``, which points out of the domain, and
            ``sensitivity``. Moving them by :math:`\delta` along the normal changes :math:`J` by
            :math:`\int s \, \delta \, dS`, which is ``quad_weight @ (sensitivity * delta)``. It is
            None for a cloud, and for a curve in space.
        novelty: The novelty of the case. Above 1, neither the value nor its derivatives can be
            trusted.
    """

    name: str
    value: float
    parameters: dict[str, Tensor]
    boundary: MeshData | None
    novelty: float


@torch.enable_grad()
def sensitivity(
    model: Surrogate,
    data: Data,
    of: str,
    parameters: Parameters | None = None,
    *,
    integral: bool = False,
) -> Sensitivity:
    """The derivatives of a number, or of a field's peak or integral, for one case.

    They are exact for the surrogate. It knows only the changes of shape that its training cases
    showed, so only the integrals of the field against such changes say what a solver would.

    Args:
        model: From :func:`train` or :func:`pygno.load_model`.
        data, parameters: As in :meth:`Surrogate.predict`.
        of: A target, or one component of it as in ``"U[0]"``. Of a field this is the peak: its
            greatest magnitude.
        integral: Take a field's integral over its location instead.
    """
    predictor = model._predictor
    field, component = _target(predictor, of, integral)
    fixed, _ = predictor.planar_case(data, parameters)
    predictor.check_kind(fixed)
    if fixed.is_surface and field.in_domain and (integral or field.support == "cells"):
        raise ValueError(f"this needs {field.name!r} within the domain, and this is a surface.")
    leaves = {
        own.name: fixed.values(own, CASE).detach().reshape(own.shape).clone().requires_grad_()
        for own in predictor.schema.inputs
        if own.labels is None and (own.location == CASE or own.role in ("parameter", "linear"))
    }
    with torch.no_grad():
        sample = predictor.sample(fixed, None, [predictor.schema.source])
        novelty, messages = predictor.assess(fixed, None, sample)
    for message in messages:
        warnings.warn(message, stacklevel=3)

    case = predictor.case(_movable(fixed.data), {**fixed.overrides, **leaves})
    values = predictor.outputs(case, None)[field.name]
    values, weight = values.reshape(len(values), -1), case.points(field.location)[1]
    values = values if component is None else values[:, [component]]
    is_peak = field.location != CASE and not integral
    value = (
        values[weight > 0].norm(dim=1).max()
        if is_peak
        else weight[weight > 0] @ values[weight > 0, 0]
    )
    in_pos, *slopes = torch.autograd.grad(
        value, [case.data.pos, *leaves.values()], materialize_grads=True
    )
    return Sensitivity(
        of if field.location == CASE else f"{'peak' if is_peak else 'integral'} of {of}",
        value.item(),
        {name: slope.cpu() for name, slope in zip(leaves, slopes, strict=True)},
        _on_boundary(fixed, in_pos),
        novelty,
    )


def _target(predictor: Predictor, of: str, integral: bool) -> tuple[Field, int | None]:
    targets = predictor.schema.targets
    choices: dict[str, tuple[Field, int | None]] = {
        f"{field.name}[{k}]": (field, k) for field in targets for k in range(field.channels)
    }
    choices |= {field.name: (field, None) for field in targets}
    if of not in choices:
        names = [field.name for field in targets]
        raise ValueError(
            f"{of!r} is no target, nor a component such as 'U[0]'. The targets are {names}."
        )
    field, component = choices[of]
    if field.channels > 1 and component is None and (integral or field.location == CASE):
        raise ValueError(f"{of!r} has {field.channels} components. Name one, as in '{of}[0]'.")
    return field, component


def _movable(data: Data) -> Data:
    """A copy whose ``pos`` has a gradient, which its weights follow. They may hold a factor."""
    data = copy.copy(data).update({"pos": data.pos.detach().double().requires_grad_()})
    if dim_of(data):
        weight = ComputeWeights()(data).quad_weight
        data.quad_weight = data.quad_weight.double() * weight / weight.detach().where(weight > 0, 1)
    return data


def _on_boundary(case: Case, gradient: Tensor) -> MeshData | None:
    """From the derivative in the coordinates of each node."""
    if case.walls is None or not 1 < case.walls.nodes.shape[1] == case.dim:
        return None
    faces = case.walls.nodes
    nodes, faces = faces.unique(return_inverse=True)
    corners, normals = (part[: len(faces)].detach() for part in case.walls[1:])
    normal = unit(mean_normals(corners, normals, faces, len(nodes)))
    pos = (case.data.pos.detach().double() + case.origin)[nodes]
    mesh = from_cells(pos.cpu(), {"line" if case.dim == 2 else "triangle": faces.cpu()})
    mesh.normal = normal.cpu()
    mesh[point_field_key("sensitivity")] = (gradient[nodes] * normal).sum(
        1
    ).cpu() / mesh.quad_weight
    return mesh
