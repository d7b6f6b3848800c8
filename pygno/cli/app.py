"""The commands and their flags."""

from pathlib import Path
from typing import Annotated

import torch
import typer

import pygno
from pygno.cli import console
from pygno.cli.demo import run_demo
from pygno.cli.doctor import diagnose, show_diagnosis
from pygno.cli.info import describe, show_description
from pygno.cli.refine import default_radii, show_radii, study_gno
from pygno.data import MeshData

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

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
    tol: Annotated[float, typer.Option(help="The largest acceptable relative error.")] = 0.05,
    levels: Annotated[int, typer.Option(min=2, help="How often the cells are halved.")] = 3,
    max_nodes: Annotated[
        int | None, typer.Option(min=1, help="The most nodes of a refined mesh (400,000).")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the layer and the study.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Save a figure of the studies.")
    ] = None,
    json: Json = False,
) -> None:
    """Find the smallest radius that a mesh supports, by refining it under a mollified GNOConv."""
    if plot is not None:
        from pygno.plotting.saving import check_figure_path

        check_figure_path(plot)
    data = _read(file)
    with console.working("Refining"):
        report = study_gno(
            data,
            radius or default_radii(data),
            tol=tol,
            levels=levels,
            max_nodes=max_nodes,
            seed=seed,
        )
    if plot is not None:
        report.plot(plot)
    if json:
        console.print_json(report.to_dict())
    else:
        console.say(f"{file}: {len(data.pos):,} nodes, under a mollified GNOConv", style="bold")
        show_radii(report)


@app.command()
def demo(
    plot: Annotated[Path, typer.Option(metavar="PNG", help="Where to save the figure.")] = Path(
        "refinement.png"
    ),
) -> None:
    """Refine an airfoil mesh under GNOConv and under three ordinary graph layers."""
    run_demo(plot)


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
