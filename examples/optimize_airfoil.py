"""Optimise an airfoil through a surrogate, and check the gain against the exact flow.

The aim is the weakest suction peak at a given lift, which delays cavitation and stall. The design
is the centre of a Kármán–Trefftz circle and the angle of attack. The surrogate is told nothing of
that centre: it sees an outline, and its gradient flows back through the outline's nodes.
"""

import argparse
import math
import tempfile

import torch
from torch import Tensor

import pygno
from pygno.datasets import Airfoils
from pygno.datasets.synthetic.airfoil_flow import POWER, AirfoilFlow, conformal_map

LIFT = 0.8
# The range of the training cases: the circle's centre, and the angle in degrees.
LOW, HIGH = torch.tensor([[-0.12, 0.0, -2.0], [-0.03, 0.12, 8.0]], dtype=torch.float64)
ANGLES = torch.linspace(0, 2 * math.pi, 129, dtype=torch.float64)[1:-1]


def outline(center: Tensor) -> pygno.MeshData:
    """A closed curve with a chord from 0 to 1, which is differentiable in the centre."""
    center = torch.complex(*center)
    z = conformal_map(center + (1 - center) * (1j * ANGLES).exp())
    z = torch.cat([z, z.new_tensor([POWER])])  # the trailing edge
    z = (z - z.real.min()) / (POWER - z.real.min())
    nodes = torch.arange(len(z))
    return pygno.from_cells(
        torch.view_as_real(z), {"line": torch.stack([nodes, nodes.roll(-1)], 1)}
    )


def predicted(model: pygno.training.Surrogate, design: Tensor) -> tuple[Tensor, Tensor]:
    """The suction peak and the lift."""
    out = model.outputs(outline(design[:2]), {"aoa": design[2]})
    return -out["wall/pressure"].min(), out["CL"][0]


def exact(design: Tensor) -> tuple[float, float]:
    flow = AirfoilFlow(complex(*design[:2].tolist()), design[2].item())
    speed = flow.velocity(flow.circle(1, ANGLES)).abs()
    return speed.max().item() ** 2 - 1, 2 * flow.circulation() / flow.section().chord


def optimized(model: pygno.training.Surrogate, start: Tensor, steps: int = 120) -> Tensor:
    """By projected gradient steps, with a penalty on the lift."""
    place = ((start - LOW) / (HIGH - LOW)).requires_grad_()
    optimizer = torch.optim.Adam([place], 0.03, (0.7, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        suction, lift = predicted(model, LOW.lerp(HIGH, place))
        (suction + 100 * (lift - LIFT) ** 2).backward()
        optimizer.step()
        schedule.step()
        with torch.no_grad():
            place.clamp_(0.05, 0.95)
    return LOW.lerp(HIGH, place.detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--steps", type=int, default=1000, help="of training")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as run:
        names = {"inputs": "aoa", "targets": ["wall/pressure", "CL"]}
        model = pygno.training.train(Airfoils(args.cases), run, max_steps=args.steps, **names)
    model.requires_grad_(False)

    start = torch.tensor([-0.06, 0.03, 5.1], dtype=torch.float64)
    for name, design in (("start", start), ("optimum", optimized(model, start))):
        (suction, lift), (true_suction, true_lift) = predicted(model, design), exact(design)
        novelty = model.predict(outline(design[:2]), {"aoa": design[2]}).case_novelty.item()
        print(
            f"{name}: suction peak {suction:.3f}, exactly {true_suction:.3f}; "
            f"lift {lift:.3f}, exactly {true_lift:.3f}; novelty {novelty:.2f}"
        )


if __name__ == "__main__":
    main()
