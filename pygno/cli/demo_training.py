"""``pygno demo --train``: a surrogate that has seen only coarse meshes, on a fine one."""

import tempfile
from pathlib import Path

from pygno.cli import console
from pygno.cli.train import train_with_bar
from pygno.datasets import Darcy
from pygno.plotting import plot
from pygno.plotting.saving import save
from pygno.refinement.figure import new_figure
from pygno.refinement.report import ratio
from pygno.training import evaluate

_SAMPLES, _COARSE, _FINE = 200, 500, 12_000


def run_training_demo(path: Path, seconds: float) -> None:
    console.say()
    console.say(f"Can a model trained on {_COARSE} nodes be used on {_FINE:,}?", style="bold")
    console.say(
        f"Solving {_SAMPLES} Darcy flows around random holes, and training for {seconds:g} s."
    )
    solved = Darcy(_SAMPLES, _COARSE)
    with tempfile.TemporaryDirectory() as run:
        inputs = ["coefficient", "boundary_distance"]
        model = train_with_bar(solved, Path(run), inputs=inputs, targets="u", max_seconds=seconds)

    coarse, fine = Darcy(1, _COARSE, seed=1)[0], Darcy(1, _FINE, grading=4, seed=1)[0]
    before, after = map(ratio, evaluate(model, [coarse, fine]).errors["u"])
    console.say(
        f"On a new problem it is {before} off on the coarse mesh, and {after} on the fine one."
    )

    figure = new_figure(height=2.4)
    panels, example, fine = figure.subplots(1, 4), solved[0], model.predict(fine)
    limits = 0, float(fine.u.max())
    plot(example, example.u, ax=panels[0])
    plot(example, ax=panels[0], title=f"trained on {_COARSE} nodes")
    plot(fine, fine.u, ax=panels[1], limits=limits, title=f"truth on {_FINE:,}")
    plot(fine, fine.u_pred, ax=panels[2], limits=limits, title="prediction")
    plot(fine, (fine.u_pred - fine.u).abs(), ax=panels[3], cmap="magma", title=f"error: {after}")
    for axes in panels:
        axes.set_axis_off()
    save(figure, path)
    console.say(f"Saved {path}")
