"""Predicted values as fields of the mesh that they were asked for."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.data import case_field_key, cell_field_key, point_field_key
from pygno.mesh import Flattened
from pygno.training.data.case import NODE_NUMBER, Case
from pygno.training.data.schema import CASE, Field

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
    data: Data, flat: Flattened | None, case: Case, targets: list[Field], values: dict[str, Tensor]
) -> dict[str | None, Data]:
    """A copy of ``data`` under None, and each patch that has targets under its name.

    ``case`` is what the model was given: ``data``, or the plane of it if it is one cell thick.
    """
    meshes: dict[str | None, Data] = {None: copy.copy(data)}
    for field in targets:
        value = values[field.name].to(data.pos.device, data.pos.dtype)
        if field.patch is not None and field.patch not in meshes:
            meshes[field.patch] = copy.copy(case.mesh(field.patch)).to(data.pos.device)
            del meshes[field.patch][NODE_NUMBER]
        if flat is not None and field.patch is None and field.support != "case":
            source = flat.node if field.support == "nodes" else flat.cell
            value = value[source].index_put((source < 0,), value.new_tensor(torch.nan))
        meshes[field.patch][_KEYS[field.support](f"{field.own_name}_pred")] = value
    return meshes
