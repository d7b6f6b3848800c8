"""Writes the small sample meshes beside this script: python datasets/make_samples.py"""

from pathlib import Path

import meshio
import numpy as np


def plate_with_hole(rings: int = 9, spokes: int = 32) -> meshio.Mesh:
    """The square [-1, 1]² less a disk of radius 1/4, in quads that shrink toward the hole."""
    around = np.exp(2j * np.pi * np.arange(spokes) / spokes)
    reach = 1 / np.maximum(abs(around.real), abs(around.imag))
    z = (around * (4 * reach) ** np.linspace(0, 1, rings)[:, None] / 4).ravel()
    node = np.arange(len(z)).reshape(rings, spokes)
    ahead = np.roll(node, -1, axis=1)
    quads = np.stack([node[:-1], node[1:], ahead[1:], ahead[:-1]], axis=-1).reshape(-1, 4)
    points = np.column_stack([z.real, z.imag, 0 * z.real])
    # The potential of a uniform flow past the disk.
    return meshio.Mesh(points, {"quad": quads}, {"potential": (z + 1 / (16 * z)).real})


def torus(major: int = 24, minor: int = 12) -> meshio.Mesh:
    """A torus of radii 1 and 1/3, in triangles."""
    u, v = np.meshgrid(*(2 * np.pi * np.arange(n) / n for n in (major, minor)), indexing="ij")
    radius = 1 + np.cos(v) / 3
    points = np.stack([radius * np.cos(u), radius * np.sin(u), np.sin(v) / 3], axis=-1)
    node = np.arange(major * minor).reshape(major, minor)
    a, b, c, d = (np.roll(node, step, (0, 1)) for step in [(0, 0), (-1, 0), (-1, -1), (0, -1)])
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return meshio.Mesh(points.reshape(-1, 3).round(9), {"triangle": triangles})


if __name__ == "__main__":
    here = Path(__file__).parent
    plate_with_hole().write(here / "plate_with_hole.vtu")
    torus().write(here / "torus.off")
