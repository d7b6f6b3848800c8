"""Figures to files, whole or not at all."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from pygno.files import replacing


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Writes the figure in the format that the suffix names, or leaves the file as it was."""
    check_figure_path(path)
    with replacing(Path(path)) as draft:
        try:
            figure.savefig(draft, dpi=150)
        except RuntimeError as error:  # as when .pgf finds no LaTeX
            raise ValueError(
                f"{path} cannot be drawn ({error}). Use .png, .svg or .pdf."
            ) from error


def check_figure_path(path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if path.suffix[1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise ValueError(f"{path} names no image format. End it in .png, .svg or .pdf.")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written. Name a file in a directory that exists.")
