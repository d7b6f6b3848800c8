"""What the commands show of a trained model."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import pygno
from pygno.cli import console
from pygno.refinement.report import ratio
from pygno.training import Evaluation, Sensitivity
from pygno.training.evaluation.tables import LEGEND, Summaries, score_tables, verdict

_WORST = 3


def show_scores(summaries: Summaries) -> None:
    for table in score_tables(summaries):
        console.print_table(*table)


def show_evaluation(evaluation: Evaluation) -> None:
    found = evaluation.to_dict()
    console.say(f"Scores on {len(evaluation.names):,} case(s)", style="bold")
    console.say(LEGEND)
    show_scores(found["scores"])
    rows = [
        [name, *map(ratio, [*errors["relative_l2"].values(), errors["centered_l2"]["mean"]])]
        for name, errors in found["targets"].items()
    ]
    console.say(
        "Relative L2 error by quadrature weights, which a far field can flatter", style="bold"
    )
    console.print_table(["target", "mean", "median", "max", "mean, of its variation"], rows)
    for score in evaluation.scores.values():
        if score.kind != "peak" and score.patch is None:
            _show_greatest(f"Worst for {score.name}", evaluation.names, score.errors, ratio)
    for target, errors in evaluation.errors.items():
        if zero := errors.count(None):
            console.say(
                f"{target} is zero in {zero:,} case(s), which the relative L2 error leaves out."
            )
    _show_greatest("Most novel", evaluation.names, evaluation.novelty, "{:.2f}".format)
    if message := verdict(found["scores"]):
        console.say(message, style="bold red")


def sensitivity_as_dict(found: Sensitivity) -> dict[str, Any]:
    return {
        "format": "pygno.sensitivity",
        "version": 1,
        "of": found.name,
        "value": found.value,
        "novelty": found.novelty,
        "parameters": {name: slope.tolist() for name, slope in found.parameters.items()},
    }


def show_sensitivity(found: Sensitivity) -> None:
    console.say(
        f"{found.name} = {found.value:.6g}, at a novelty of {found.novelty:.2f}", style="bold"
    )
    rows = [
        [name, ", ".join(f"{value:.6g}" for value in slope.flatten().tolist())]
        for name, slope in found.parameters.items()
    ]
    if rows:
        console.print_table(["parameter", "derivative"], rows)


def check_sensitivity_file(file: Path) -> None:
    if file.exists():
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            if "sensitivity" in pygno.read(file):
                return
        raise ValueError(f"{file} exists, and is no earlier sensitivity. Name another with --out.")


def show_export(file: Path, description: dict[str, Any]) -> None:
    def row(name: str, shape: list[Any], note: str) -> list[str]:
        return [name, f"[{', '.join(map(str, shape))}]", note]

    dim = description["dim"]
    rows = [
        row("points", ["points", dim], f"the nodes of {description['walls']}"),
        row(
            "faces",
            ["faces", dim],
            f"int64: its {'segments' if dim == 2 else 'triangles'}, all facing out, or all in",
        ),
        row("queries", ["queries", dim], "where to answer"),
    ]
    for key, label in (("inputs", "inputs"), ("outputs", "out")):
        for name, own in description[key].items():
            note = f"its place in {own['labels']}" if own.get("labels") else ""
            note = f"for queries on {own['patch']}" if own.get("patch") else note
            rows.append(row(f"{label}[{name!r}]", own["shape"], note))
    console.say(f"Saved {file}. Its values are in float64, and in the units of the data.")
    console.say("out = torch.export.load(FILE).module()(points, faces, queries, inputs)", "bold")
    console.print_table(["name", "shape", ""], rows, left=3)


def _show_greatest(title: str, names: list[str], values: list[Any], shown: Any) -> None:
    known = [(value, name) for value, name in zip(values, names, strict=True) if value is not None]
    greatest = (
        f"{Path(name).name} ({shown(value)})" for value, name in sorted(known)[::-1][:_WORST]
    )
    if known:
        console.say(f"{title}: {', '.join(greatest)}")
