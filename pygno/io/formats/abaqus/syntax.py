"""Abaqus input as blocks: a keyword line with its options, and the data that follows it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pygno.cells.elements import ELEMENTS
from pygno.io.contents import Unreadable, included_text
from pygno.io.formats.abaqus.elements import kind_of
from pygno.io.numbers import Numbers

# These add or move nodes or elements.
_UNSUPPORTED = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY"}
_OF_INSTANCE = re.compile(r'(?:"?([^\s,"][^\n,"]*)"?\.)?(\d+)(?![^\s,])')
_INCLUDE = r'(?im)^[ \t]*\*INCLUDE[ \t]*,[ \t]*INPUT[ \t]*=[ \t]*"?([^",\n]+).*'

# A keyword line that ends in a comma goes on in the next, unless data follows.
_KEYWORD_LINES = re.compile(r"(?i)(.*,\s*\n(?=\s*([\w ]+=|(generate|internal|unsorted)\b)))*.*")


class KeywordBlock(NamedTuple):
    keyword: str
    options: dict[str, str]
    text: str

    def rows(self) -> list[list[str]]:
        lines = (line.strip().rstrip(",") for line in self.text.splitlines())
        return [[word.strip() for word in line.split(",")] for line in lines if line]

    def instances(self) -> list[str]:
        """For each number of an *ELEMENT, the instance that is named before it, if any."""
        return [name.upper() for name, _ in _OF_INSTANCE.findall(self.text)]

    def table(self) -> np.ndarray:
        """The rows of a *NODE or *ELEMENT, each beginning with its number."""
        if self.keyword == "ELEMENT":  # whose rows may run over several lines
            text = _OF_INSTANCE.sub(r"\2", self.text) if "." in self.text else self.text
            values = Numbers.from_text(text.replace(",", " "), np.int64).values
            width = 1 + ELEMENTS[kind_of(self.options["TYPE"].upper())].nodes
            if len(values) % width:
                raise Unreadable(f"a {self.options['TYPE']} element lacks nodes. Is it cut short?")
            return values.reshape(-1, width)
        # Coordinates may be left out, and a normal may follow them.
        rows = [[word.upper().replace("D", "E") or "0" for word in row[:4]] for row in self.rows()]
        return np.array([row + ["0"] * (4 - len(row)) for row in rows], np.float64).reshape(-1, 4)


def keyword_blocks(path: Path) -> Iterator[KeywordBlock]:
    text = re.sub(r"(?m)^[ \t]*\*\*.*\n?", "", included_text(path, _INCLUDE))
    for block in re.split(r"(?m)^[ \t]*\*", text)[1:]:
        head = next(_KEYWORD_LINES.finditer(block))
        line, body = head[0].replace("\n", ""), block[head.end() + 1 :]
        keyword, *rest = line.split(",")
        keyword = "".join(keyword.split()).upper()
        pairs = (option.partition("=") for option in rest)
        options = {key.strip().upper(): value.strip().strip('"') for key, _, value in pairs}
        is_local = options.get("SYSTEM", "R").upper() != "R"
        is_elsewhere = keyword in ("NODE", "ELEMENT") and ("INPUT" in options or is_local)
        if keyword in _UNSUPPORTED or is_elsewhere or (keyword == "SYSTEM" and body.strip()):
            raise Unreadable(f"*{line.strip()} is not supported. Write a flat input file.")
        yield KeywordBlock(keyword, options, body)
