"""A design study that needs no solver: random airfoils in exact potential flow."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Dataset

from pygno.checks import check_count
from pygno.data import MeshData
from pygno.datasets.synthetic.airfoil import LEAST_WALL_NODES, mesh_of
from pygno.datasets.synthetic.airfoil_flow import AirfoilFlow
from pygno.io import write
from pygno.io.case_table import read_table, write_table

_COLUMNS = ["aoa", "thickness", "camber", "CL"]
_FAR_FIELD = 20  # in radii of the circle, which is about 5.5 chords


class Airfoils(Dataset):
    """Kármán–Trefftz airfoils of random thickness, camber and angle of attack in potential flow.

    Each case is a graded mesh of triangles around a chord from x = 0 to 1, with the groups
    ``wall`` and ``far_field``. The point fields ``velocity`` and ``pressure`` (the pressure
    coefficient) are exact for a stream of unit speed. ``case_aoa`` (in degrees),
    ``case_thickness``, ``case_camber`` (both in chords) and the lift coefficient ``case_CL`` have
    the shape ``[1]``. Airfoil ``i`` and its angle depend only on ``seed`` and ``i``.

    Args:
        count: The number of cases.
        wall_nodes: About how many nodes each airfoil has, at least 16. The number differs by up
            to a tenth between cases, and a mesh has about 0.56 times its square.
        seed: Chooses the cases.
        transform: Applied to a case at each access.

    Example:
        >>> study = Airfoils(100)
        >>> study[:80].write("runs")
        >>> study[80:].write("held_out")
    """

    def __init__(
        self,
        count: int,
        wall_nodes: int = 64,
        *,
        seed: int = 0,
        transform: Callable[[MeshData], Any] | None = None,
    ) -> None:
        self._count = check_count(count, "count")
        self._wall_nodes = check_count(wall_nodes, "wall_nodes", LEAST_WALL_NODES)
        self._seed = check_count(seed, "seed", 0)
        super().__init__(transform=transform)

    def len(self) -> int:
        return self._count

    def get(self, idx: int) -> MeshData:
        mesh, values = self._make(range(self._count)[idx])
        for name, value in values.items():
            mesh[f"case_{name}"] = mesh.pos.new_tensor([value])
        return mesh

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the meshes as ``case_000.vtu``, ... and their case values as ``cases.csv``.

        The cases of a slice keep their numbers, and ``transform`` is not applied. The folder is
        made if need be. Files of these names are replaced, unless the table is another study's.
        """
        table = Path(folder, "cases.csv")
        if table.exists() and read_table(table).columns != _COLUMNS:
            raise ValueError(f"{table} belongs to another study. Write to another folder.")
        table.parent.mkdir(parents=True, exist_ok=True)
        rows = []
        for index in sorted(set(self.indices())):
            name = f"case_{index:03d}"
            mesh, values = self._make(index)
            write(table.with_name(f"{name}.vtu"), mesh)
            rows.append({"case": name, **values})
        write_table(table, rows)

    def _make(self, index: int) -> tuple[MeshData, dict[str, float]]:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[index]))
        center = complex(-rng.uniform(0.03, 0.12), rng.uniform(0, 0.12))
        flow = AirfoilFlow(center, aoa=round(rng.uniform(-2, 8), 2))
        wall_nodes = round(self._wall_nodes * rng.uniform(0.9, 1.1))
        chord, thickness, camber = flow.section()
        mesh = mesh_of(flow, wall_nodes, _FAR_FIELD, chord)
        mesh.group_wall = torch.arange(len(mesh.pos)) < wall_nodes
        mesh.group_far_field = mesh.group_wall.flip(0)
        lift = 2 * flow.circulation() / chord  # Kutta and Joukowski
        values = flow.aoa, round(thickness, 5), round(camber, 5), round(lift, 6)
        return mesh, dict(zip(_COLUMNS, values, strict=True))
