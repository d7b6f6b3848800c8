"""The default model as a ``torch.export`` program, which runs without pygno."""

import copy
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pygno.files import replacing
from pygno.mesh.attributes import unit
from pygno.mesh.sides import area_vectors
from pygno.mesh.walls import FEATURE_ANGLE, mean_normals
from pygno.models.parts.walls import Walls, outward_factor
from pygno.training.data.sample import at_points
from pygno.training.data.schema import CASE, Field, by_field
from pygno.training.data.surface import flux
from pygno.training.network import Network
from pygno.training.surrogate import Surrogate

_DOUBLINGS = 10  # So up to 1,024 faces may meet at a node.


def export(model: Surrogate, file: str | os.PathLike[str]) -> dict[str, Any]:
    """Writes a program for ``torch.export.load``, and returns the description that it holds.

    The program is called as ``program(points, faces, queries, inputs)``, with any number of each,
    and gives each target by its name: a field at the queries, or a number. It runs on the CPU.

    - ``points``, ``[v, dim]`` in float64, and ``faces``, ``[s, dim]`` in int64, are the walls as
      triangles, or in a plane as segments. They share their nodes, and all face out of the domain
      or all into it, so a hole is wound against the outer boundary. The description says
      whether they are the body alone, or the whole boundary.
    - ``queries`` is ``[n, dim]``, in float64.
    - ``inputs`` holds a float64 tensor for each name: a parameter's value, a label's number, or
      the values of an input of the walls at the points.

    Args:
        model: The default model, which must read only walls and parameters.
        file: Its name ends in ``.pt2``.
    """
    path, program = Path(file), _Program(model)
    if path.suffix != ".pt2" or not path.parent.is_dir():
        raise ValueError(f"{path} must end in .pt2, and lie in a directory that exists.")
    if path.exists() and not _is_export(path):
        raise ValueError(f"{path} exists, and is no earlier export. Name another file.")
    nodes, faces, queries = (
        torch.export.Dim(name, min=1) for name in ("nodes", "faces", "queries")
    )
    fields = program.network.schema.inputs
    sizes = (
        {0: nodes},
        {0: faces},
        {0: queries},
        {f.name: {0: nodes} if f.role == "wall" else None for f in fields},
    )
    with torch.no_grad():
        exported = torch.export.export(program, program.example(), dynamic_shapes=sizes)
    exported.example_inputs = None  # They would be stored as a pickle.
    for module in exported.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds the paths of this machine.
    description = program.description()
    with replacing(path) as draft:
        torch.export.save(exported, draft, extra_files={"pygno.json": json.dumps(description)})
    return description


class _Program(nn.Module):
    def __init__(self, surrogate: Surrogate) -> None:
        super().__init__()
        self.model = copy.deepcopy(surrogate.model).cpu().eval().requires_grad_(False)
        self.network = Network(surrogate._config, self.model)
        _check_exportable(self.network)
        around = surrogate._calibration.surroundings
        self.around = around if around and around.are_common and len(around.corners) else None
        self.is_solid = surrogate._config.domain.cell_dim == surrogate.dim

    def forward(
        self, points: Tensor, faces: Tensor, queries: Tensor, inputs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        schema, corners = self.network.schema, points[faces]
        normals = _corner_normals(corners, faces)
        nodal = torch.cat(
            [points[:, :0], *(_at_nodes(f, inputs[f.name], points) for f in schema.inputs)], 1
        )
        x = nodal[faces]
        if not self.is_solid:
            normals = normals * outward_factor(corners, normals)
        else:
            normals = normals * flux(corners, normals).sign()
        if around := self.around:
            own = corners, normals * around.facing, x
            corners, normals, x = (torch.cat(pair) for pair in zip(own, around[:3], strict=True))

        # Of the inputs at a query, only the parameters are read.
        at_queries = nodal[:1, None].expand(queries.shape[0], -1, -1)
        sample = at_points(0, queries, torch.ones_like(queries[:, 0]), at_queries)
        sample = self.network.with_walls(sample, Walls(faces, corners, normals), x)
        out = by_field(self.network.output(sample, sample.x[:, :, 0])[0], schema.targets)
        return {
            f.name: own[0].reshape(f.shape) if f.location == CASE else own.reshape(-1, *f.shape)
            for f, own in zip(schema.targets, out, strict=True)
        }

    def example(self) -> tuple[Any, ...]:
        """Only the shapes count, and no two lengths may be equal."""
        schema = self.network.schema
        points, queries = (torch.zeros(n, schema.dim, dtype=torch.float64) for n in (11, 13))
        inputs = {
            f.name: points.new_zeros([11] * (f.role == "wall") + f.shape) for f in schema.inputs
        }
        return points, torch.zeros(17, schema.dim, dtype=torch.long), queries, inputs

    def description(self) -> dict[str, Any]:
        schema = self.network.schema
        return {
            "format": "pygno.export",
            "version": 1,
            "dim": schema.dim,
            "walls": "the body alone"
            if self.around
            else "the whole boundary"
            if self.is_solid
            else "the mesh itself",
            "inputs": {
                f.name: {"shape": ["points"] * (f.role == "wall") + [*f.shape], "labels": f.labels}
                for f in schema.inputs
            },
            "outputs": {
                f.name: {"shape": ["queries"] * (f.location != CASE) + [*f.shape], "patch": f.patch}
                for f in schema.targets
            },
        }


def _check_exportable(network: Network) -> None:
    schema, cell_dim = network.schema, network.config.domain.cell_dim or 0
    if not network.is_field:
        raise ValueError(
            f"only the default model can be exported, and this is {network.config.model!r}."
        )
    if network.reads_volume:
        raise ValueError(
            "this model integrates over the domain, since it reads a field of the volume or a "
            "cloud. Only one that reads walls and parameters can be exported."
        )
    if schema.dim == 1 or cell_dim < schema.dim - 1:
        raise ValueError(
            "an exported model needs walls of triangles in space, or of segments in a plane."
        )
    if odd := [f.name for f in schema.inputs if f.role == "wall" and (f.computed or f.patch)]:
        raise ValueError(
            f"pygno derives {odd[0]!r} from the mesh, which a program cannot. Train on a point "
            "field that holds it."
        )


def _is_export(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/pygno.json") for name in archive.namelist())


def _at_nodes(field: Field, value: Tensor, points: Tensor) -> Tensor:
    return value.reshape(-1, field.channels).expand(points.shape[0], -1)


def _corner_normals(corners: Tensor, faces: Tensor) -> Tensor:
    """As :func:`pygno.mesh.surface`: mean normals of the faces that no sharp edge separates.

    Each corner points to the next around its node. Following these pointers by doubling takes a
    fixed number of steps, and leads to the end of a fan, or all the way round.
    """
    normal, k = unit(area_vectors(corners)), faces.shape[1]
    own = torch.arange(faces.numel())
    if k == 3:  # The edge that arrives at a corner is that by which the next one is left.
        arriving, leaving = (((faces << 32) + faces.roll(turn, 1)).flatten() for turn in (1, -1))
    else:  # The end of a segment leads to the start of the next.
        arriving, leaving = (
            (2 * faces + torch.tensor(ends)).flatten() for ends in ([-(2**40), 0], [0, 1])
        )
    keys, order = leaving.sort()
    following = order[torch.searchsorted(keys, arriving).clamp(max=own[-1])]
    is_smooth = (normal[own // k] * normal[following // k]).sum(1) > math.cos(FEATURE_ANGLE)
    following, fan = following.where(is_smooth & (leaving[following] == arriving), own), own
    for _ in range(_DOUBLINGS):
        following, fan = following[following], fan.minimum(fan[following])
    fan = fan[following].view_as(faces)
    return mean_normals(corners, normal, fan, faces.numel())[fan]
