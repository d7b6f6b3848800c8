"""``pygno demo``: four layers, one mesh, four verdicts."""

from pathlib import Path

from pygno.cli import console
from pygno.cli.baselines import BallMean, BallSum, NearestMean
from pygno.cli.refine import show_radii, study_gno
from pygno.datasets import airfoil_mesh
from pygno.ops.backends import native
from pygno.ops.backends.choice import backend_for
from pygno.refinement import refinement_study
from pygno.refinement.report import cell, ratio

_RADII = [0.1, 0.2, 0.3, 0.5, 0.8]
_RADIUS = 0.8


def run_demo(path: Path) -> None:
    from pygno.cli.demo_figure import demo_figure
    from pygno.plotting.saving import check_figure_path, save

    check_figure_path(path)
    data = airfoil_mesh()
    backend = backend_for(data.pos)
    detail = f" ({native.instruction_set()})" if backend == "native" else ""
    console.say(
        f"A graded airfoil mesh of {len(data.pos):,} nodes, on the {backend} kernel{detail}."
    )

    baselines = {
        "unweighted sum": BallSum(4, _RADIUS),
        "unweighted mean": BallMean(4, _RADIUS),
        "nearest neighbours": NearestMean(4, 16),
    }
    with console.working("Refining"):
        radii = study_gno(data, _RADII)
        studies = {"GNOConv": radii.studies[_RADIUS]}
        studies |= {name: refinement_study(layer, data) for name, layer in baselines.items()}

    finest = studies["GNOConv"].levels[-1].nodes
    console.say()
    console.say(f"What does refining it to {finest:,} nodes do to a layer?", style="bold")
    rows = [
        [name, s.verdict, cell(s.order, ".1f"), ratio(s.levels[-1].change), ratio(s.levels[-1].gap)]
        for name, s in studies.items()
    ]
    console.print_table(["layer", "verdict", "order", "last change", "graded gap"], rows, left=2)
    for name, study in studies.items():
        console.say(f"{name}: {study.reason}")

    console.say()
    console.say("Which radii does this mesh support for GNOConv?", style="bold")
    show_radii(radii)

    save(demo_figure(data, studies, radii), path)
    console.say()
    console.say(f"Saved {path}")
