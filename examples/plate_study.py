"""Solves plates with a random elliptic hole under tension, and writes them as a study."""

import argparse
from pathlib import Path

import numpy as np
import skfem
import torch
from skfem.helpers import sym_grad
from skfem.models.elasticity import linear_elasticity, linear_stress

import pygno

LAME = 69.2e3, 80.8e3  # steel in plane stress, in MPa


def plate(a: float, b: float, cells: int) -> skfem.MeshTri:
    """A quarter of the square of side 200 mm, around a hole of the half axes a and b."""
    grid = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
    outward, angle = grid.p[0] ** 2, grid.p[1] * np.pi / 2
    ray = np.array([np.cos(angle), np.sin(angle)])
    hole, edge = ray * [[a], [b]], 100 * ray / ray.max(0)
    return skfem.MeshTri(hole + outward * (edge - hole), grid.t)


def solve(mesh: skfem.MeshTri, tension: np.ndarray) -> pygno.MeshData:
    """By quadratic elements. The stress is xx, yy and xy, projected onto the nodes."""
    element = skfem.ElementVector(skfem.ElementTriP2())
    basis = skfem.Basis(mesh, element)
    pulled = skfem.FacetBasis(mesh, element, facets=lambda x: x.max(0) > 99.99)
    load = skfem.LinearForm(lambda v, w: sum(tension[k] * w.n[k] * v[k] for k in (0, 1)))
    symmetric = [basis.get_dofs(lambda x, k=k: x[k] < 1e-9).all(f"u^{k + 1}") for k in (0, 1)]
    system = linear_elasticity(*LAME).assemble(basis), load.assemble(pulled)
    u = skfem.solve(*skfem.condense(*system, D=np.concatenate(symmetric)))
    stress = linear_stress(*LAME)(sym_grad(basis.interpolate(u)))
    nodal = basis.with_element(skfem.ElementTriP1())
    columns = [nodal.project(stress[index]) for index in ((0, 0), (1, 1), (0, 1))]
    data = pygno.from_cells(mesh.p.T.copy(), {"triangle": mesh.t.T.copy()})
    data.stress = torch.tensor(np.column_stack(columns))
    data.displacement = torch.tensor(u[basis.nodal_dofs.T])
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), ["case,Sx,Sy"]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(arguments.seed)
    for k in range(arguments.cases):
        mesh = plate(*random.uniform(15, 35, 2), cells=2 * random.integers(12, 17))
        tension = random.uniform(-100, 100, 2)
        pygno.write(arguments.folder / f"plate_{k:03}.vtu", solve(mesh, tension))
        rows.append(f"plate_{k:03},{tension[0]},{tension[1]}")
    (arguments.folder / "cases.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
