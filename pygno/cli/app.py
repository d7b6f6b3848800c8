"""The commands and their flags."""

from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import pygno
from pygno.cli import console
from pygno.cli.demo import run_demo
from pygno.cli.doctor import diagnose, show_diagnosis
from pygno.cli.info import describe, show_description
from pygno.cli.refine import default_radii, show_radii, study_gno
from pygno.cli.train import (
    fraction_or_folder,
    names_in,
    options_in,
    pairs_in,
    show_run,
    train_with_bar,
)
from pygno.cli.use import (
    check_sensitivity_file,
    sensitivity_as_dict,
    show_evaluation,
    show_export,
    show_sensitivity,
)
from pygno.data import MeshData
from pygno.refinement import RadiusReport
from pygno.training.data.study import in_folder
from pygno.training.devices import device_of
from pygno.training.evaluation.refinement import study_surrogate
from pygno.training.extra import require
from pygno.training.inference.files import inputs_for, read_for, written_files
from pygno.training.presets import DEFAULT, MODELS

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

DEFAULTS: Any = pygno.training.train.__kwdefaults__

File = Annotated[Path, typer.Argument(metavar="FILE", help="A mesh or point cloud.")]
Radii = Annotated[
    list[float] | None,
    typer.Option(
        "--radius",
        "-r",
        metavar="R",
        help="A radius, in the file's units. Repeat for more. By default they suit the cells.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of solved cases.")]
Table = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="A row for each case. By default cases.csv in their folder."),
]
Pattern = Annotated[str, typer.Option(metavar="GLOB", help="Which files of the folder to take.")]
Values = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="The value of an input. Repeat for more."),
]
Device = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to compute. auto prefers the GPU.")
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that pygno train wrote.")]


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Neural operators on meshes, for PyTorch Geometric."""
    if version:
        print(f"pygno {pygno.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def info(file: File, radius: Radii = None, json: Json = False) -> None:
    """Show a mesh's cells, measure, fields, groups and faults, and its neighbour counts."""
    data = _read(file)
    description = {"file": str(file)} | describe(data, radius)
    if json:
        console.print_json(description)
    else:
        show_description(description)


@app.command()
def refine(
    file: File,
    radius: Radii = None,
    model: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Study this trained model instead.")
    ] = None,
    tol: Annotated[float, typer.Option(help="The largest acceptable relative error.")] = 0.05,
    levels: Annotated[int, typer.Option(min=2, help="How often the cells are halved.")] = 3,
    max_nodes: Annotated[
        int | None,
        typer.Option(min=1, help="The most nodes of a refined mesh (400,000; fewer with --model)."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the layer and the study.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Save a figure of the studies.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 unless it converges, or a radius does.")
    ] = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Find the smallest radius that a mesh supports, by refining it under a mollified GNOConv."""
    if plot is not None:
        from pygno.plotting.saving import check_figure_path

        check_figure_path(plot)
    if model is not None and radius:
        raise ValueError("a trained model has its own radii. Leave out --radius or --model.")
    on = device_of(device)
    surrogate = None if model is None else pygno.load_model(model).to(on)
    data = _read(file) if surrogate is None else read_for(surrogate, file)
    options: dict[str, Any] = {"levels": levels, "max_nodes": max_nodes, "seed": seed}
    with console.working("Refining"):
        report = (
            study_gno(data, radius or default_radii(data), on, tol=tol, **options)
            if surrogate is None
            else study_surrogate(surrogate, data, **options)
        )
    if plot is not None:
        report.plot(plot)
    if json:
        console.print_json(report.to_dict())
    elif isinstance(report, RadiusReport):
        console.say(f"{file}: {len(data.pos):,} nodes, under a mollified GNOConv", style="bold")
        show_radii(report)
    else:
        print(report)
    is_good = (
        report.smallest_radius is not None
        if isinstance(report, RadiusReport)
        else report.verdict == "converges"
    )
    if strict and not is_good:
        raise typer.Exit(1)


@app.command()
def train(
    folder: Folder,
    targets: Annotated[
        str, typer.Option(metavar="U,V", help="What to predict: fields, PATCH/FIELD, columns.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the model.")],
    inputs: Annotated[
        str, typer.Option(metavar="A,B", help="What to read besides the mesh, of the same kinds.")
    ] = "",
    table: Table = None,
    linear_in: Annotated[
        str, typer.Option(metavar="A,B", help="Inputs in which the targets are exactly linear.")
    ] = "",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(MODELS)} ({DEFAULT}).")
    ] = None,
    max_seconds: Annotated[
        float | None, typer.Option(metavar="S", help="How long to train (600).")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="How many steps to train.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An argument of the model. Repeat for more."),
    ] = None,
    pattern: Pattern = "*",
    validation: Annotated[
        str,
        typer.Option(metavar="FRACTION|DIR", help="The cases to hold out, or a folder of others."),
    ] = str(DEFAULTS["validation"]),
    group_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Hold out cases with one value together.")
    ] = None,
    outliers: Annotated[
        str, typer.Option(metavar="refuse|skip|keep", help="Cases far apart from the others.")
    ] = "refuse",
    init: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Fine-tune this run's model.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="The cases in a step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Peak learning rate.")] = None,
    max_points: Annotated[
        int | None, typer.Option(help="The most points of a case's domain in a step.")
    ] = None,
    curriculum: Annotated[
        bool, typer.Option("--curriculum", help="Go from few points to all of them.")
    ] = False,
    rollout: Annotated[
        int | None,
        typer.Option(metavar="K", help="The files are time series: train on K steps in a row."),
    ] = None,
    noise: Annotated[float, typer.Option(help="Noise added to a rollout's first state.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the split, weights and batches.")] = 0,
    device: Device = "auto",
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Repeat exactly on a GPU too, more slowly.")
    ] = False,
    compile: Annotated[
        bool, typer.Option("--compile", help="Compile the training step with torch.compile.")
    ] = False,
) -> None:
    """Train a surrogate on a folder of solved cases."""
    surrogate = train_with_bar(
        in_folder(folder, pattern, is_series=rollout is not None),
        out,
        inputs=names_in(inputs),
        targets=names_in(targets),
        table=table,
        linear_in=names_in(linear_in),
        model=model,
        options=options_in(option),
        max_seconds=max_seconds,
        max_steps=max_steps,
        resume=resume,
        validation=fraction_or_folder(validation, pattern, rollout is not None),
        group_by=group_by,
        outliers=outliers,
        init=init,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_points=max_points,
        curriculum=curriculum,
        rollout=rollout,
        noise=noise,
        seed=seed,
        device=device,
        deterministic=deterministic,
        compile=compile,
    )
    show_run(out, surrogate)


@app.command()
def evaluate(
    run: Run,
    folder: Folder,
    table: Table = None,
    pattern: Pattern = "*",
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Write a page with pictures.")
    ] = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Show a trained model's errors on a folder of solved cases, beside a trivial baseline."""
    model = pygno.load_model(run).to(device_of(device))
    files = in_folder(folder, pattern, model._config.schema.is_series, model.dim)
    with console.working("Evaluating"):
        evaluation = pygno.training.evaluate(model, files, table=table, report=report)
    if json:
        console.print_json(evaluation.to_dict())
    else:
        show_evaluation(evaluation)
        if report is not None:
            console.say(f"Saved {report}")


@app.command()
def predict(
    run: Run,
    cases: Annotated[
        list[Path],
        typer.Argument(metavar="CASE...", help="Meshes, surfaces, case directories or folders."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    table: Table = None,
    values: Values = None,
    at: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Give the domain's fields at these points.")
    ] = None,
    pattern: Pattern = "*",
    steps: Annotated[
        int | None, typer.Option(min=1, help="The time steps to go on, if the model takes any (1).")
    ] = None,
    thin: Annotated[
        float | None,
        typer.Option(metavar="F", help="Coarsen the sources to this fraction of each radius."),
    ] = None,
    device: Device = "auto",
) -> None:
    """Write each case with NAME_pred and NAME_std for each target, and predictions.csv."""
    model = pygno.load_model(run).to(device_of(device))
    if thin is not None:
        pygno.nn.thin_sources(model.model, thin)
    options: dict[str, Any] = {"table": table, "at": at, "steps": steps, "pattern": pattern}
    for file in written_files(model, cases, out, parameters=pairs_in(values, "--set"), **options):
        console.say(f"Saved {file}")


@app.command()
def sensitivity(
    run: Run,
    case: Annotated[
        Path, typer.Argument(metavar="CASE", help="A mesh, surface or case directory.")
    ],
    of: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="A number, or a field for its peak. U[0] is a component."
        ),
    ],
    integral: Annotated[
        bool, typer.Option("--integral", help="Take the field's integral instead.")
    ] = False,
    table: Table = None,
    values: Values = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For the boundary's field (CASE.sensitivity.vtp)."),
    ] = None,
    json: Json = False,
) -> None:
    """Show a prediction's derivative in each parameter, and write that in the boundary's shape."""
    model = pygno.load_model(run)
    name, parameters = inputs_for(model, case, table, pairs_in(values, "--set"))
    file = out or Path(f"{name}.sensitivity.vtp")
    check_sensitivity_file(file)
    with console.working("Differentiating"):
        found = pygno.training.sensitivity(
            model, read_for(model, case), of, parameters, integral=integral
        )
    if found.boundary is not None:
        pygno.write(file, found.boundary)
    if json:
        console.print_json(sensitivity_as_dict(found))
    else:
        show_sensitivity(found)
        if found.boundary is not None:
            console.say(f"Saved {file}, with the derivative in the outward normal displacement")


@app.command()
def export(
    run: Run,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The program (RUN/model.pt2).")
    ] = None,
) -> None:
    """Write the model as a torch.export program, which runs without pygno."""
    file = out or run / "model.pt2"
    with console.working("Exporting"):
        description = pygno.training.export(pygno.load_model(run), file)
    show_export(file, description)


@app.command()
def demo(
    plot: Annotated[Path, typer.Option(metavar="PNG", help="Where to save the figure.")] = Path(
        "refinement.png"
    ),
    train: Annotated[
        bool, typer.Option("--train", help="Then train a model, and save surrogate.png there too.")
    ] = False,
    max_seconds: Annotated[float, typer.Option(metavar="S", help="How long to train.")] = 60,
) -> None:
    """Refine an airfoil mesh under GNOConv and under three ordinary graph layers."""
    if train:
        require("lightning", "safetensors")
    run_demo(plot)
    if train:
        from pygno.cli.demo_training import run_training_demo

        run_training_demo(plot.with_name("surrogate.png"), max_seconds)


@app.command()
def doctor(json: Json = False) -> None:
    """Show the back ends and instruction set in use, and check them against the reference."""
    diagnosis = diagnose()
    if json:
        console.print_json(diagnosis)
    else:
        show_diagnosis(diagnosis)
    if diagnosis["problems"]:
        raise ValueError(" ".join(diagnosis["problems"]))


def _read(file: Path) -> MeshData:
    """In float64, so that coordinates far from the origin keep their digits."""
    return pygno.read(file, dtype=torch.float64)
