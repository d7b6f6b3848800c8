"""Predicted values as fields of the mesh that they were asked for."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import case_field_key, cell_field_key, point_field_key
from pygno.mesh import Flattened
from pygno.mesh.attributes import drop
from pygno.training.data.case import NODE_NUMBER, Case
from pygno.training.data.schema import CASE, Field

NOVELTY = "novelty"
_KEYS = {"nodes": point_field_key, "cells": cell_field_key, "case": case_field_key}


def with_parameters(data: Data, case: Case, inputs: list[Field]) -> Data:
    """A copy whose field data holds the values that the model read, if they were replaced."""
    data = copy.copy(data)
    for field in inputs:
        key = case_field_key(field.name)
        if key in data and field.name in {*case.overrides, *case.row}:
            value = case.values(field, CASE).to(data.pos).view(1, *field.shape)
            data[key] = value if field.labels is None else case.label(field.name)
    return data


def with_predictions(
    data: Data,
    flat: Flattened | None,
    case: Case,
    targets: list[Field],
    found: dict[str, dict[str, Tensor]],
    novelty: float,
) -> dict[str | None, Data]:
    """A copy of ``data`` under None, and each patch that has targets under its name.

    ``case`` is what the model was given: ``data``, or the plane of it if it is one cell thick.
    ``found`` has the values of each target under ``pred``, and perhaps under ``std``.
    """
    meshes: dict[str | None, Data] = {None: copy.copy(data)}
    meshes[None][case_field_key(NOVELTY)] = data.pos.new_tensor([novelty])
    for field in targets:
        # A body that was given alone is written as it came.
        is_whole = field.patch is None or field.patch in case.stands_for
        if field.patch not in meshes:
            mesh = data if is_whole else case.mesh(field.patch)
            meshes[field.patch] = copy.copy(mesh).to(data.pos.device)
            drop(meshes[field.patch], NODE_NUMBER)
        for kind, values in found.items():
            value = values[field.name].to(data.pos.device, data.pos.dtype)
            if flat is not None and is_whole and field.support != "case":
                source = flat.node if field.support == "nodes" else flat.cell
                value = value[source].index_put((source < 0,), value.new_tensor(torch.nan))
            meshes[field.patch][_KEYS[field.support](f"{field.own_name}_{kind}")] = value
    return meshes


def query_points(at: Data, case: Case, flat: Flattened | None) -> Tensor:
    """The nodes of ``at``, in the coordinates of the mesh that the model was given."""
    pos = Case(at).origin + at.pos.double()
    if flat is not None and pos.shape[1] == 3:
        pos = pos[:, [axis for axis in range(3) if axis != flat.axis]]
    elif pos.shape[1] == 3 == case.dim + 1 and (varies := (pos != pos[:1]).any(0)).sum() == 2:
        pos = pos[:, varies]
    if pos.shape[1] != case.dim:
        raise ValueError(
            f"the points to predict at have {pos.shape[1]} coordinates, and the case {case.dim}. "
            "Give them in the coordinates of the case."
        )
    return pos.to(case.data.pos.device) - case.origin
