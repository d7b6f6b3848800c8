"""Learn to solve -Δu = f on a plate with a hole, for a family of sources f, without any solution.

The model is trained on the residual of the equation and on u = 0 at the boundary. Finite elements
only judge the result.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import skfem
import torch
from skfem.models.poisson import laplace, mass
from torch import Tensor
from torch_geometric.data import Data

import pygno
from pygno.losses import LpLoss, ResidualLoss
from pygno.nn import GNOConv, Pool
from pygno.transforms import ExtractBoundary, Refine, Subsample

Source = Callable[[Tensor], Tensor]


def random_sources(count: int) -> Source:
    """Sums of four random plane waves, from ``[n, 2]`` to ``[count, n, 1]``."""
    wavenumber, phase = 1.5 * torch.randn(count, 2, 4), 6.3 * torch.rand(count, 1, 4)
    return lambda pos: 5 * (pos @ wavenumber + phase).cos().sum(2, keepdim=True)


class Solver(torch.nn.Module):
    """Mixes f over a coarse cloud, and answers at any point through a ball with a smooth edge."""

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        places = "source_pos", "query_pos"
        self.pool = Pool(0.26)
        self.mix = GNOConv(1, channels, 2, None, kernel_inputs=places)
        self.decode = GNOConv(
            channels, 1, 2, 0.8, hidden=(32, 32), kernel_inputs=places, mollifier="octic"
        )

    def forward(self, f: Tensor, mesh: Data, query: Tensor) -> Tensor:
        coarse = self.pool(f, mesh.pos, mesh.quad_weight)
        return self.decode(self.mix(*coarse[:3]), (coarse.pos, query), coarse.quad_weight)


def step_loss(model: Solver, f: Source, mesh: Data, inside: Data, wall: Data) -> Tensor:
    """Much weight goes to the wall, where an error of 0.03 is as bad as a residual of 1 inside."""
    residuals = ResidualLoss(lambda u, at: u.laplacian + f(at.pos), wall=lambda u, at: u.value)
    x = f(mesh.pos)
    terms = residuals(lambda query, _: model(x, mesh, query), inside, wall=wall)
    return terms["equation"] + 1000 * terms["wall"]


def finite_elements(mesh: Data, f: Tensor) -> Tensor:
    triangles = skfem.MeshTri(mesh.pos.T.contiguous().numpy(), mesh.face.contiguous().numpy())
    basis = skfem.Basis(triangles, skfem.ElementTriP1())
    stiffness, loads = laplace.assemble(basis), f[..., 0].numpy() @ mass.assemble(basis)
    solutions = [skfem.solve(*skfem.condense(stiffness, b, D=basis.get_dofs())) for b in loads]
    return torch.stack([torch.from_numpy(u) for u in solutions]).unsqueeze(2).to(f)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of training")
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    plate = pygno.read(Path(__file__).parents[1] / "datasets/plate_with_hole.vtu")
    mesh, fine = Refine(1)(plate), Refine(2)(plate)
    boundary, subsample = ExtractBoundary()(fine), Subsample(128)

    model = Solver()
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-2, total_steps=steps, pct_start=0.1
    )
    for _ in range(steps):
        optimizer.zero_grad()
        loss = step_loss(model, random_sources(8), mesh, subsample(fine), subsample(boundary))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()

    f = random_sources(32)(fine.pos)
    with torch.no_grad():
        out = model(f, fine, fine.pos)
    errors = LpLoss(relative=True, reduction="none")(
        out, finite_elements(fine, f), fine.quad_weight
    )
    print(
        f"On 32 new sources and a finer mesh: error {errors.mean():.1%}, worst {errors.max():.1%}"
    )


if __name__ == "__main__":
    main()
