"""The nodes, elements and physical groups of Gmsh's two formats."""

from typing import Any, NamedTuple

import numpy as np
from meshio.gmsh import gmsh_to_meshio_type

from pygno.cells.elements import ELEMENTS, from_gmsh_order, unsupported
from pygno.cells.storage import Cells
from pygno.io.connectivity import gather, numbered_cells, reordered, rows_of, starts, tagged_cells
from pygno.io.contents import Contents, Unreadable
from pygno.io.numbers import Numbers

PHYSICAL = "gmsh:physical"
TYPES = {number: name for number, name in gmsh_to_meshio_type.items() if name in ELEMENTS}

Sections = dict[str, list[memoryview]]


class Encoding(NamedTuple):
    byte_order: str | None  # None for text
    size_t: str

    def numbers(self, body: bytes | memoryview, dtype: Any = np.float64) -> Numbers:
        if self.byte_order:
            return Numbers.from_bytes(body, self.byte_order)
        return Numbers.from_text(bytes(body), dtype)


class GmshMesh(NamedTuple):
    """Contents with the file's numbers for its rows, and cells by dimension and physical tag."""

    contents: Contents
    node_tags: np.ndarray
    cell_tags: np.ndarray
    physical: list[tuple[tuple[int, int], np.ndarray]]


def stored_order(name: str) -> np.ndarray:
    """The columns that turn a cell as Gmsh lists it into the cell as it is stored."""
    columns, to_vtk = from_gmsh_order(name), ELEMENTS[name].to_vtk
    return columns if to_vtk is None else columns[to_vtk]


def mesh_22(sections: Sections, encoding: Encoding) -> GmshMesh:
    """Version 2.2 lists a cell once for each physical group that it is in."""
    count, _, body = bytes(sections["Nodes"][0]).lstrip().partition(b"\n")
    numbers = encoding.numbers(body)
    node_tags, points = numbers.table(int(count), ("i4", 1), ("f8", 3))
    numbers.finish()

    count, _, body = bytes(sections["Elements"][0]).lstrip().partition(b"\n")
    if encoding.byte_order:
        values = np.frombuffer(body, f"{encoding.byte_order}i4", len(body) // 4).astype(np.int32)
    else:
        values = Numbers.from_text(body, np.int64).values
    row, types, tag_count = _element_rows(values, bool(encoding.byte_order))
    if len(row) != int(count):
        raise Unreadable("it does not hold as many elements as it declares.")
    first_tag = row + (1 if encoding.byte_order else 3)
    physical = np.where(tag_count > 0, values[first_tag], 0)
    nodes = gather(values, first_tag + tag_count, _by_type(types, "nodes"))
    cells = _cells(rows_of(node_tags[:, 0], nodes), types)
    contents = Contents(points, cells, cell_fields={PHYSICAL: physical} if physical.any() else {})
    return GmshMesh(
        contents, node_tags[:, 0], values[row], list(tagged_cells(cells, physical).items())
    )


def _element_rows(values: np.ndarray, binary: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each element begins, its type, and how many tags it has."""
    flat, position = values.data, 0
    blocks: list[int] = []
    sizes = {number: ELEMENTS[name].nodes for number, name in TYPES.items()}
    while position + 3 <= len(flat):
        a, b, tags = flat[position : position + 3]
        # Text has a row "number type tags ..." for each element, and binary data a header
        # "type count tags" before each block of rows "number ...".
        number, count, first = (a, b, position + 3) if binary else (b, 1, position)
        width = (1 if binary else 3) + tags + (sizes.get(number) or _element(number).nodes)
        if min(count, tags) < 0:
            break
        blocks += (first, count, width, number, tags)
        position = first + count * width
    if position != len(flat):
        raise Unreadable("its table of elements is incomplete.")
    table = np.array(blocks, np.int64).reshape(-1, 5)
    begin, _, stride, types, tag_count = table.repeat(table[:, 1], axis=0).T
    within = np.arange(len(begin)) - starts(table[:, 1]).repeat(table[:, 1])
    return begin + within * stride, types, tag_count


def mesh_41(sections: Sections, encoding: Encoding) -> GmshMesh:
    """Version 4.1 lists cells by entity, and for each entity its physical groups."""
    size_t, numbers = encoding.size_t, encoding.numbers(sections["Nodes"][0])
    block_count, node_count = numbers.take(4, size_t)[:2]
    tag_blocks, point_blocks = [np.empty(0, np.int64)], [np.empty((0, 3))]
    for _ in range(block_count):
        (dim, _, parametric), n = numbers.take(3, "i4"), numbers.one(size_t)
        tag_blocks.append(numbers.take(n, size_t))
        point_blocks.append(numbers.table(n, ("f8", 3), ("f8", dim * parametric))[0])
    numbers.finish()
    node_tags = np.concatenate(tag_blocks)

    groups = _entity_groups(sections, encoding)
    numbers = encoding.numbers(sections["Elements"][0], np.int64)
    block_count, cell_count = numbers.take(4, size_t)[:2]
    heads, tables = [], []
    for _ in range(block_count):
        (dim, entity, number), m = numbers.take(3, "i4").tolist(), numbers.one(size_t)
        heads.append((dim, number, m, groups.get((dim, entity), [])))
        tables.append(numbers.table(m, (size_t, 1), (size_t, _element(number).nodes)))
    numbers.finish()
    counts = [m for _, _, m, _ in heads]
    if (len(node_tags), sum(counts)) != (node_count, cell_count):
        raise Unreadable("it does not hold as many nodes and elements as it declares.")
    if not tables:
        return GmshMesh(Contents(np.concatenate(point_blocks)), node_tags, node_tags[:0], [])

    nodes = rows_of(node_tags, np.concatenate([index for _, index in tables], axis=None))
    types = np.repeat([number for _, number, _, _ in heads], counts)
    contents = Contents(np.concatenate(point_blocks), _cells(nodes, types))
    blocks = np.split(np.arange(len(types)), np.cumsum(counts)[:-1])
    physical = [
        ((dim, tag), block)
        for (dim, _, _, tags), block in zip(heads, blocks, strict=True)
        for tag in tags
    ]
    if physical:
        first_tags = [tags[0] if tags else 0 for *_, tags in heads]
        contents.cell_fields[PHYSICAL] = np.repeat(first_tags, counts)
    return GmshMesh(contents, node_tags, np.concatenate([tag[:, 0] for tag, _ in tables]), physical)


def _entity_groups(sections: Sections, encoding: Encoding) -> dict[tuple[int, int], list[int]]:
    """The physical tags of each entity, by its dimension and number."""
    size_t, groups = encoding.size_t, {}
    for name in ("Entities", "PartitionedEntities"):
        for numbers in map(encoding.numbers, sections[name]):
            if partitioned := name == "PartitionedEntities":
                numbers.one(size_t)
                numbers.take(2 * numbers.one(size_t), "i4")  # the ghost entities
            for dim, count in enumerate(numbers.take(4, size_t)):
                for _ in range(count):
                    entity, parent_dim = numbers.one("i4"), dim
                    if partitioned:
                        parent_dim = numbers.take(2, "i4")[0]
                        numbers.take(numbers.one(size_t), "i4")  # its partitions
                    numbers.take(6 if dim else 3, "f8")  # its bounding box
                    # A minus sign only turns the entity over.
                    tags = abs(numbers.take(numbers.one(size_t), "i4")).tolist()
                    # The cut between two partitions carries the tags of what it cuts.
                    groups[dim, entity] = tags if parent_dim == dim else []
                    if dim:
                        numbers.take(numbers.one(size_t), "i4")  # its boundary
    return groups


def _element(number: int) -> Any:
    if number not in TYPES:
        raise Unreadable(unsupported(f"Gmsh type {number}"))
    return ELEMENTS[TYPES[number]]


def _by_type(types: np.ndarray, attribute: str) -> np.ndarray:
    table = np.zeros(max(TYPES) + 1, np.int64)
    table[list(TYPES)] = [getattr(ELEMENTS[name], attribute) for name in TYPES.values()]
    return table[types]


def _cells(nodes: np.ndarray, types: np.ndarray) -> Cells:
    cells = numbered_cells(nodes, _by_type(types, "nodes"), _by_type(types, "number"))
    for number in np.flatnonzero(np.bincount(types)).tolist():
        cells = reordered(cells, types == number, stored_order(TYPES[number]))
    return cells
