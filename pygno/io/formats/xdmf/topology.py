"""The cells of an XDMF grid."""

from xml.etree.ElementTree import Element

import numpy as np

from pygno.cells.elements import ELEMENTS, family_name, unsupported
from pygno.cells.storage import Cells
from pygno.io.connectivity import gather, numbered_cells, runs, without_aliases
from pygno.io.contents import Contents, Unreadable
from pygno.io.formats.xdmf.items import Document, option

# Each kind's number in a mixed topology, and its names. The node orders are VTK's.
_TOPOLOGIES = {
    "polyvertex": (1, "Polyvertex"),
    "polyline": (2, "Polyline"),
    "polygon": (3, "Polygon"),
    "triangle": (4, "Triangle"),
    "quad": (5, "Quadrilateral"),
    "tetra": (6, "Tetrahedron"),
    "pyramid": (7, "Pyramid"),
    "wedge": (8, "Wedge"),
    "hexahedron": (9, "Hexahedron"),
    "line3": (34, "Edge_3"),
    "quad9": (35, "Quadrilateral_9 Quad_9"),
    "triangle6": (36, "Triangle_6 Tri_6"),
    "quad8": (37, "Quadrilateral_8 Quad_8"),
    "tetra10": (38, "Tetrahedron_10 Tet_10"),
    "pyramid13": (39, "Pyramid_13"),
    "wedge15": (40, "Wedge_15"),
    "wedge18": (41, "Wedge_18"),
    "hexahedron20": (48, "Hexahedron_20 Hex_20"),
    "hexahedron27": (50, "Hexahedron_27 Hex_27"),
}
_BY_NUMBER = {number: kind for kind, (number, _) in _TOPOLOGIES.items()}
_BY_NAME = {
    name: kind for kind, (_, names) in _TOPOLOGIES.items() for name in names.lower().split()
}


def read_topology(document: Document, topology: Element) -> Cells:
    name = option(topology, "TopologyType", "Type")
    if name != "mixed" and name not in _BY_NAME:
        raise Unreadable(unsupported(name))
    if "Order" in topology.attrib:
        raise Unreadable("a topology with its own Order of nodes is not supported.")
    if name == "polyvertex" and not len(topology):
        return numbered_cells([], [], [])
    table = document.array(topology)
    values = np.array(table, np.int64).ravel()
    if name == "mixed":
        nodes, size, kind = _mixed(values)
    else:
        element = ELEMENTS[_BY_NAME[name]]
        k = element.nodes or int(topology.get("NodesPerElement", 0)) or table[0].size
        m = len(values.reshape(-1, k))
        nodes, size, kind = values, np.full(m, k), np.full(m, element.number)
    return without_aliases(numbered_cells(nodes - int(topology.get("BaseOffset", 0)), size, kind))


def _mixed(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell is its number, its size if its kind has no fixed one, and its nodes."""
    flat, position, cells = values.data, 0, []
    while position < len(flat):
        if flat[position] not in _BY_NUMBER:
            raise Unreadable(unsupported(f"XDMF type {flat[position]}"))
        element = ELEMENTS[_BY_NUMBER[flat[position]]]
        position += 1 if element.nodes else 2
        cells.append((position, element.nodes or max(flat[position - 1], 0), element.number))
        position += cells[-1][1]
    first, size, kind = np.array(cells, np.int64).reshape(-1, 3).T
    return gather(values, first, size), size, kind


def topology_of(contents: Contents) -> tuple[np.ndarray, dict[str, str]]:
    blocks = [(family_name(name), index) for name, _, index in runs(contents.cells)]
    blocks = blocks or [("vertex", np.arange(len(contents.points))[:, None])]
    blocks = [({"vertex": "polyvertex", "line": "polyline"}.get(k, k), i) for k, i in blocks]
    for kind, _ in blocks:
        if kind not in _TOPOLOGIES:
            raise ValueError(f"it has no {kind} cells")
    options = {"NumberOfElements": str(sum(len(index) for _, index in blocks))}
    if len(blocks) == 1:
        kind, index = blocks[0]
        name = _TOPOLOGIES[kind][1].split()[0]
        return index, options | {"TopologyType": name, "NodesPerElement": str(index.shape[1])}
    tables = []
    for kind, index in blocks:
        head = [_TOPOLOGIES[kind][0]] + ([] if ELEMENTS[kind].nodes else [index.shape[1]])
        tables.append(np.hstack([np.tile(head, (len(index), 1)), index]))
    return np.concatenate(tables, axis=None), options | {"TopologyType": "Mixed"}
