"""Which cells are listed the wrong way round, and which lie over their neighbours."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pygno.cells.elements import ELEMENTS, Element
from pygno.cells.lattices import CORNERS
from pygno.mesh.orientation import oriented
from pygno.mesh.sides import boundary_cells, simplices_of
from pygno.quadrature.cells.elements import gauss_rule, simplex
from pygno.quadrature.cells.linear import chain_links
from pygno.quadrature.inputs import as_cells

_VALUES_AT_ONCE = 1 << 20


def inverted_and_folded(pos: Tensor, cells: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Two masks over the distinct cells of a surface or solid, block after block."""
    dim = ELEMENTS[next(iter(cells))].dim
    if dim < pos.size(1):
        turned = _turned_over(pos, cells)
        return turned, torch.zeros_like(turned)
    signs = [_signs(pos, ELEMENTS[name], index) for name, index in cells.items()]
    # A plane may be seen from either side, and programs disagree on which wedge is positive.
    inverted = []
    for name, sign in zip(cells, signs, strict=True):
        voters = torch.cat(signs) if dim == 2 else sign * (ELEMENTS[name].shape == "wedge")
        inverted.append(sign == (1 if voters.sum() < 0 else -1))
    overlaps = _overlaps(cells, torch.cat(signs), torch.cat(inverted))
    return torch.cat(inverted), overlaps | (torch.cat(signs) == 0)


def _turned_over(pos: Tensor, cells: dict[str, Tensor]) -> Tensor:
    """The cells of a surface that face against most of those joined to them."""
    turned = torch.zeros(sum(map(len, cells.values())), dtype=torch.bool)
    triangles, cell = simplices_of(as_cells(cells.items()), pos)
    try:
        return turned.index_fill(0, cell[oriented(triangles, torch.ones(len(cell))) < 0], True)
    except ValueError:  # A Möbius strip has no right way to face.
        return turned


def _signs(pos: Tensor, element: Element, index: Tensor) -> Tensor:
    """1 or -1 for each cell, by the sign of its Jacobian, and 0 for one that folds over itself."""
    if element.shape == "polyhedron":  # whose faces may come in any orientation
        return pos.new_ones(len(index))
    if element.shape == "polygon":
        x, y = (pos[index] - pos[index[:, :1]]).unbind(2)
        return (x * y.roll(-1, 1) - y * x.roll(-1, 1)).sum(1).sign()
    rule, signs = simplex(2) if element.is_free else gauss_rule(element), []
    for chunk in index.split(max(_VALUES_AT_ONCE // max(len(rule.weight), element.nodes), 1)):
        nodes = pos[chain_links(chunk, element) if element.is_free else chunk[:, None]]
        edges = nodes - nodes[:, :, :1]
        tangents = torch.einsum("aqk,mlkd->mlqad", pos.new_tensor(rule.gradient), edges)
        jacobian = torch.linalg.det(tangents).flatten(1)
        sign = jacobian.sign() * (jacobian.abs() > 1e-9 * jacobian.abs().amax(1, keepdim=True))
        if element.is_free or rule.is_curved:
            signs.append(sign.amax(1).clamp(min=0) + sign.amin(1).clamp(max=0))
        else:  # A straight cell with a notch is negative near that corner only, and is sound.
            signs.append(sign[:, rule.value.argmax(0)].sum(1).sign())
    return torch.cat(signs)


def _overlaps(cells: dict[str, Tensor], sign: Tensor, inverted: Tensor) -> Tensor:
    """The cells that are folded back over the greater part of those joined to them.

    Each cell is two vertices of a graph, as it is and mirrored. Neighbours of one sign run
    around their common side in opposite directions, unless the mesh folds back there.
    """
    m, (key, cell, sense) = len(sign), _sides(cells)
    sense = sense * sign.numpy()[cell]
    order = np.flatnonzero(sense)
    order = order[np.lexsort(key[order].T)]
    same = np.pad((key[order[1:]] == key[order[:-1]]).all(1), 1)
    pair = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
    one, other = order[pair], order[pair + 1]
    flip = sense[one] == sense[other]
    rows = np.concatenate([cell[one], cell[one] + m])
    columns = np.concatenate([cell[other] + m * flip, cell[other] + m * ~flip])
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(2 * m, 2 * m))
    side = connected_components(graph, directed=False)[1]
    vote = 1 - inverted.numpy() / (2 * m)  # A tie goes against the inverted cells.
    score = np.bincount(side, np.concatenate([vote, -vote]))[side[:m]]
    return torch.from_numpy((score < 0) & (side[:m] != side[m:]))


def _sides(cells: dict[str, Tensor]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each side's sorted corners ``[s, 4]``, its cell, and its direction: ±1, or 0 if collapsed."""
    parts, first = [(np.empty((0, 4), int), np.empty(0, int), np.empty(0))], 0
    for name, index in cells.items():
        is_judged = ELEMENTS[name].shape not in ("polyhedron", "triangle_strip")
        sides = boundary_cells({name: torch.arange(index.size(1))[None]}) if is_judged else {}
        for kind, columns in sides.items():
            k = len(CORNERS[ELEMENTS[kind].shape])
            loops = index[:, columns[:, :k]].flatten(0, 1).numpy()
            lowest, rows, key = loops.argmin(1), np.arange(len(loops)), np.sort(loops)
            ahead = loops[rows, (lowest + 1) % k] < loops[rows, lowest - 1] if k > 2 else lowest
            sense = (2.0 * ahead - 1) * np.diff(key).all(1)
            key = np.pad(key, [(0, 0), (0, 4 - k)], constant_values=-1)
            parts.append((key, first + rows // len(columns), sense))
        first += len(index)
    key, cell, sense = map(np.concatenate, zip(*parts, strict=True))
    return key, cell, sense
