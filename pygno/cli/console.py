"""Output to the terminal. Names from the user's files are shown as they are, never as markup."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column, Table
from rich.text import Text

_STYLES = {
    "converges": "bold green",
    "diverges": "bold red",
    "collapses": "bold red",
    "density-dependent": "bold red",
    "inconclusive": "yellow",
}


def say(message: str = "", style: str = "") -> None:
    """One line, which the terminal wraps, so that it stays one line in a pipe."""
    Console(soft_wrap=True).print(_text(message, style))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """A table whose first ``left`` columns are words and whose others are numbers."""
    columns = [
        Column(title, justify="left" if i < left else "right", overflow="fold")
        for i, title in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(_text(value, _STYLES.get(value, "")) for value in row))
    Console().print(table)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


@contextlib.contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on stderr, if that is a terminal."""
    console = Console(stderr=True)
    with console.status(_text(message)) if console.is_terminal else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def progress(message: str) -> Iterator[Callable[[float, str], None]]:
    """A function that shows the progress and a message: as a bar, or as lines of a log."""
    console, shown = Console(stderr=True), message
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task = bar.add_task(message, total=None)

    def show(done: float, message: str) -> None:
        nonlocal shown
        bar.update(task, total=1, completed=done, description=message)
        if message != shown and not console.is_terminal:
            say(f"{done:4.0%}  {message}")
        shown = message

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show


def _text(value: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in value), style)
