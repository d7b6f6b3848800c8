"""The node sets, element sets and surfaces of Abaqus."""

import numpy as np

from pygno.cells.storage import blocks
from pygno.io.connectivity import rows_of, select
from pygno.io.contents import Contents, Unreadable
from pygno.io.formats.abaqus.elements import face_columns
from pygno.io.formats.abaqus.syntax import KeywordBlock

_SETS = {"NODE": "NSET", "NSET": "NSET", "ELEMENT": "ELSET", "ELSET": "ELSET"}
_ENDINGS = {"NSET": ".nodes", "NAME": ".surface", "ELSET": ".elements"}


class Sets:
    """Turns sets and surfaces into groups. Names are compared without regard to case.

    Args:
        whole: The mesh, which gets the groups.
        scopes: The numbers of the nodes and elements of each instance and of the model itself,
            in the order of ``whole``, by the prefix that their names have.
    """

    def __init__(self, whole: Contents, scopes: dict[str, dict[str, np.ndarray]]) -> None:
        self.whole, self.has_several = whole, len(scopes) > 2
        self.found: dict[tuple[str, str, str], np.ndarray] = {}
        self.rows: dict[tuple[str, str], np.ndarray] = {}
        self.spelling: dict[str, str] = {}
        self.numbers = {}
        for kind in ("NSET", "ELSET"):
            first = 0
            for prefix, own in scopes.items():
                self.numbers[kind, prefix.upper()] = first, own[kind]
                first += len(own[kind])

    def add(self, prefix: str, block: KeywordBlock) -> None:
        options, kind = block.options, _SETS.get(block.keyword, "NAME")
        if kind not in options or block.keyword not in (*_SETS, "SURFACE"):
            return
        source = f"{options['INSTANCE']}." if "INSTANCE" in options else prefix
        name = prefix * self.has_several + options[kind]
        try:
            if block.keyword == "SURFACE":
                nodes = self._surface(source, block)
            else:
                rows = self._members(kind, source, block)
                key = kind, (prefix + options[kind]).upper()
                self.rows[key] = np.append(self.rows.get(key, rows[:0]), rows)
                nodes = rows if kind == "NSET" else self._nodes(rows)
        except Unreadable as error:
            self.whole.leave_out([name], str(error))
            return
        if "INTERNAL" not in options:
            own = prefix, kind, self.spelling.setdefault(options[kind].upper(), options[kind])
            self.found[own] = np.append(self.found.get(own, nodes[:0]), nodes)

    def make_groups(self) -> None:
        """Of different sets with one name, the assembly's keeps it, and then that of nodes."""
        groups = self.whole.groups
        for key in sorted(self.found, key=lambda key: (bool(key[0]), [*_ENDINGS].index(key[1]))):
            (prefix, kind, name), nodes = key, self.found[key]
            names = [name] * (not self.has_several) + [
                prefix + name,
                prefix + name + _ENDINGS[kind],
            ]
            fits = (n for n in names if not len(np.setxor1d(groups.get(n, nodes), nodes)))
            groups[next(fits)] = nodes

    def _members(self, kind: str, prefix: str, block: KeywordBlock) -> np.ndarray:
        if block.keyword in ("NODE", "ELEMENT"):
            return self._numbered(kind, prefix, block.table()[:, 0])
        if block.keyword == "NSET" and "ELSET" in block.options:
            return self._nodes(self._named("ELSET", prefix, [block.options["ELSET"]]))
        if "GENERATE" not in block.options:
            return self._named(kind, prefix, [word for row in block.rows() for word in row if word])
        # A range may pass over numbers that are not in use.
        first, own = self._scope(kind, prefix)
        chosen = np.zeros(len(own), bool)
        for low, high, *stride in ([*map(int, row)] for row in block.rows()):
            chosen |= (low <= own) & (own <= high) & ((own - low) % max([1, *stride]) == 0)
        return first + np.flatnonzero(chosen)

    def _surface(self, prefix: str, block: KeywordBlock) -> np.ndarray:
        kind, parts = block.options.get("TYPE", "ELEMENT").upper(), [np.empty(0, np.int64)]
        if kind == "NODE":
            return self._named("NSET", prefix, [row[0] for row in block.rows()])
        if kind != "ELEMENT" or "COMBINE" in block.options:
            raise Unreadable("this surface is not made of nodes or of the faces of elements")
        faces: dict[str, list[str]] = {}
        for member, *face in block.rows():
            faces.setdefault("".join(face).upper(), []).append(member)
        for label, members in faces.items():
            cells = select(self.whole.cells, self._named("ELSET", prefix, members))
            for name, _, index in blocks(cells):
                if (columns := face_columns(name, label)) is None:
                    raise Unreadable("this surface does not name the faces of its elements")
                parts.append(index.numpy()[:, columns].ravel())
        return np.concatenate(parts)

    def _named(self, kind: str, prefix: str, words: list[str]) -> np.ndarray:
        """The rows of numbers, of names of sets, and of either after an instance's name."""
        parts = [self._numbered(kind, prefix, [int(word) for word in words if word.isdigit()])]
        for word in (word.replace('"', "").upper() for word in words if not word.isdigit()):
            instance, _, number = word.rpartition(".")
            if (kind, prefix.upper() + word) in self.rows:
                parts.append(self.rows[kind, prefix.upper() + word])
            elif number.isdigit():
                parts.append(self._numbered(kind, f"{instance}.", [int(number)]))
            else:
                raise Unreadable(f"it refers to the set {word}, which is not defined")
        return np.concatenate(parts)

    def _numbered(self, kind: str, prefix: str, wanted: list[int] | np.ndarray) -> np.ndarray:
        first, own = self._scope(kind, prefix)
        return first + rows_of(own, wanted, "node" if kind == "NSET" else "element")

    def _scope(self, kind: str, prefix: str) -> tuple[int, np.ndarray]:
        if (kind, prefix.upper()) not in self.numbers:
            raise Unreadable(f"it refers to the instance {prefix[:-1]}, which is not defined")
        return self.numbers[kind, prefix.upper()]

    def _nodes(self, rows: np.ndarray) -> np.ndarray:
        return select(self.whole.cells, rows).nodes.numpy()
