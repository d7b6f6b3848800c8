"""Writes airfoil.vtu, a small graded mesh to try `pygno info` and `pygno refine` on."""

from pathlib import Path

import meshio
import numpy as np

from pygno.datasets import airfoil_mesh


def main() -> None:
    data = airfoil_mesh()
    mesh = meshio.Mesh(
        np.pad(data.pos.numpy(), [(0, 0), (0, 1)]),
        {name: index.int().numpy() for name, index in data.cells().items()},
        point_data={name: field.numpy() for name, field in data.point_fields().items()},
    )
    mesh.write(Path(__file__).with_name("airfoil.vtu"))


if __name__ == "__main__":
    main()
