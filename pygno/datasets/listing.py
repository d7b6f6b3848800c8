"""Which of the files and case directories in a solver's folder are the samples."""

import os
import re
from collections import Counter
from pathlib import Path

from pygno.datasets.cache import is_cache_entry
from pygno.io.case_directory import is_case
from pygno.io.companions import companions
from pygno.io.registry import SERIES_SUFFIXES, SUFFIXES, suffix_of

# These suffixes also serve for logs and settings. Each counts only if no likelier one is there.
_UNLIKELINESS = {".xyz": 1, ".pts": 1, ".csv": 2, ".tsv": 2, ".dat": 2, ".xml": 2, ".txt": 3}

# A study's tables, of parameters and of predicted numbers.
_TABLES = ("cases.csv", "predictions.csv")
_CASE = "OpenFOAM cases"


def mesh_files(
    root: str | os.PathLike[str], pattern: str = "*", *, series: bool = False
) -> list[Path]:
    """One absolute path for each sample among the matches of a glob, in natural order."""
    folder = Path(root).expanduser().absolute()
    if not folder.is_dir():
        fault = "is a file: give its folder" if folder.exists() else "does not exist"
        raise ValueError(f"The folder {folder} {fault}.")
    matches = _matches(folder, pattern)
    cases = set(filter(is_case, matches))
    files = [path for path in matches if path in cases or _may_be_mesh(path, series)]
    files = [path for path in files if cases.isdisjoint(path.parents)]
    if pattern == "*" and is_case(folder) and all(map(_is_part_of_case, files)):
        raise ValueError(f"{folder} is one OpenFOAM case. Give the folder that holds the cases.")
    # TetGen's two files name each other, and one of them must stay.
    parts = set().union(
        *(companions(file) for file in files if _format(file) not in (".node", _CASE))
    )
    files = [file for file in files if file.resolve() not in parts]
    if not files:
        suffixes = " ".join(SERIES_SUFFIXES if series else SUFFIXES)
        raise ValueError(
            f"{folder} has no {'time series' if series else 'mesh files'} that match "
            f'pattern={pattern!r}. To search its subfolders, give pattern="**/*". The suffixes '
            f"that count are {suffixes}."
        )
    least = min(map(_unlikeliness, files))
    # A link such as latest.vtu gives way to the file that it points to.
    files = sorted(
        (f for f in files if _unlikeliness(f) == least), key=lambda f: (not f.is_symlink(), f)
    )
    files = list({file.resolve(): file for file in files}.values())
    _check_one_format(files, folder, pattern)
    return sorted(files, key=_natural)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """With the suffix in either case, and nothing hidden unless the pattern spells it out."""
    if not isinstance(pattern, str) or not Path(pattern).parts or Path(pattern).is_absolute():
        raise ValueError(f'pattern must be a glob below root, such as "*.vtu", not {pattern!r}.')
    glob = re.sub(
        r"(?<=\.)\w+$", lambda end: "".join(f"[{c.lower()}{c.upper()}]" for c in end[0]), pattern
    )
    named = Path(pattern).parts
    return [
        path
        for path in folder.glob(f"{glob}/*" if named[-1] == "**" else glob)
        if all(part in named or part[0] != "." for part in path.relative_to(folder).parts)
    ]


def _may_be_mesh(file: Path, series: bool) -> bool:
    if suffix_of(file) not in (SERIES_SUFFIXES if series else SUFFIXES):
        return False
    return not (file.name.lower() in _TABLES or is_cache_entry(file) or file.is_dir())


def _is_part_of_case(path: Path) -> bool:
    return _format(path) == ".foam" or path.name.startswith("processor") or _unlikeliness(path) > 0


def _format(path: Path) -> str:
    """The suffix of a file. A directory has none, whatever dots its name holds."""
    return _CASE if path.is_dir() else suffix_of(path)


def _unlikeliness(file: Path) -> int:
    return _UNLIKELINESS.get(_format(file), 0)


def _check_one_format(files: list[Path], folder: Path, pattern: str) -> None:
    """Whatever their names, ``mesh.msh`` and ``result.vtu`` may be one simulation."""
    counts = Counter(map(_format, files)).most_common()
    if len(counts) > 1:
        listed = ", ".join(f"{count} {suffix}" for suffix, count in counts)
        example = Path(pattern).with_name("*").as_posix() if Path(pattern).stem == "*" else "*"
        ending = "/" if counts[0][0] == _CASE else counts[0][0]
        raise ValueError(
            f"{folder} has files of several formats ({listed}), which may hold the same "
            f'simulations. Choose one, as in pattern="{example}{ending}".'
        )


def _natural(file: Path) -> tuple[list[list[str | int]], Path]:
    """Numbers by their value, so that 2 comes before 10."""
    name = file if file.is_dir() else file.with_suffix("")
    runs = (re.split(r"(\d+)", part.casefold()) for part in name.parts)
    return [[int(text) if i % 2 else text for i, text in enumerate(run)] for run in runs], file
