"""``pygno demo --train``: a surrogate of a study of airfoils, on a new one with a finer mesh."""

import tempfile
from pathlib import Path

from pygno.cli import console
from pygno.cli.train import train_with_bar
from pygno.datasets import Airfoils
from pygno.plotting import plot
from pygno.plotting.saving import save
from pygno.refinement.figure import COLORS, label_axes, new_figure
from pygno.refinement.report import ratio
from pygno.training import evaluate

_CASES, _FINE_WALL = 100, 192


def run_training_demo(path: Path, seconds: float) -> None:
    console.say()
    console.say("What are the pressure and the lift of an airfoil that is new?", style="bold")
    console.say(f"Training on {_CASES} airfoils in potential flow, for {seconds:g} s.")
    with tempfile.TemporaryDirectory() as run:
        names = {"inputs": "aoa", "targets": ["pressure", "wall/pressure", "CL"]}
        model = train_with_bar(Airfoils(_CASES), Path(run), max_seconds=seconds, **names)

    new = Airfoils(1, _FINE_WALL, seed=1)[0]
    error = ratio(evaluate(model, [new]).errors["wall/pressure"][0])
    flow, wall = model.predict(new), model.predict(new, patch="wall")
    lift = f"{float(flow.case_CL_pred):.3f} for {float(new.case_CL):.3f}"
    console.say(f"On a new airfoil with a finer mesh the wall is {error} off, and CL is {lift}.")

    figure = new_figure(height=3.4)
    field, curve = figure.subplots(1, 2)
    plot(flow, "pressure_pred", ax=field, limits=(-1.5, 1))
    field.set(xlim=(-0.4, 1.4), ylim=(-0.55, 0.55))
    label_axes(field, f"Predicted pressure at {float(new.case_aoa):g}°; CL {lift}", "x", "y")
    x = wall.pos[:, 0]
    curve.plot(x, wall.pressure, color=COLORS[-1], label="exact")
    curve.plot(x, wall.pressure_pred, "o", color=COLORS[1], markersize=3, label="predicted")
    curve.invert_yaxis()
    curve.legend(frameon=False)
    label_axes(curve, f"On the wall of an unseen airfoil: {error} off", "x", "pressure coefficient")
    save(figure, path)
    console.say(f"Saved {path}")
