"""From a mesh to one part for each rank, and back."""

import copy

import torch
from torch import Tensor, distributed
from torch_geometric.data import Data

from pygno.checks import check_count
from pygno.mesh.attributes import pos_of, replace_nodes
from pygno.models.parts.walls import walls_for_parts
from pygno.ops import ranks
from pygno.transforms.attributes import weight_of


def partition(data: Data, parts: int | None = None, rank: int | None = None) -> Data:
    """One rank's part of a mesh: a cloud with the weights and point fields that its nodes had.

    The mesh is cut across its longest side, and each half again, into boxes with equally many
    nodes. No rank is asked, so parts can also be cut ahead and stored.

    Args:
        data: The whole mesh, the same on every rank.
        parts: How many there are. By default the number of processes, or one without torchrun.
        rank: Which part to return. By default this process's.

    Returns:
        The part, which is empty if there are too few nodes. Its ``n_id`` holds their numbers in
        the mesh, and ``num_parts`` keeps a model from taking it for a whole. It also holds the
        walls of the whole mesh, which a :class:`pygno.models.BoundaryNO` reads.
    """
    if not isinstance(data, Data) or data.batch is not None:
        raise TypeError(f"data must be the Data of one mesh, not {type(data).__name__}.")
    if (parts is None) != (rank is None):
        raise ValueError("give both parts and rank, or neither.")
    if parts is None or rank is None:
        parts, rank = (
            (distributed.get_world_size(), distributed.get_rank()) if has_ranks() else (1, 0)
        )
    if check_count(rank, "rank", 0) >= check_count(parts, "parts"):
        raise ValueError(f"rank must be less than parts, but they are {rank} and {parts}.")
    pos, weight = pos_of(data), weight_of(data)
    nodes = _bisect(pos.detach(), int(parts), int(rank))
    part = replace_nodes(copy.copy(data), pos[nodes], weight[nodes], lambda value: value[nodes])
    return part.update({"n_id": nodes, "num_parts": int(parts)} | walls_for_parts(data))


def gather(x: Tensor, part: Data) -> Tensor:
    """The values on all parts, in the order of the mesh. Call it inside :func:`split_mesh`.

    Args:
        x: The values at this rank's nodes, ``[..., n, c]``.
        part: What :func:`partition` gave.

    Returns:
        On every rank, the values at all nodes. They have a gradient.
    """
    if not isinstance(part, Data) or "n_id" not in part:
        raise TypeError("part must be what pygno.distributed.partition returned.")
    if x.shape[-2:-1] != part.n_id.shape:
        raise ValueError(f"x must be [..., {len(part.n_id)}, channels], not {list(x.shape)}.")
    nodes, order = ranks.joined(part.n_id.to(x.device)).sort()
    if part.get("num_parts", 1) > ranks.place()[1] or (nodes.diff() != 1).any():
        raise ValueError("the ranks do not hold each part once. Is this inside split_mesh()?")
    return ranks.joined(x, -2).index_select(-2, order)


def has_ranks() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _bisect(pos: Tensor, parts: int, rank: int) -> Tensor:
    nodes = torch.arange(len(pos), device=pos.device)
    while parts > 1 and len(nodes) > 0:
        low, high = pos[nodes].aminmax(dim=0)
        nodes = nodes[pos[nodes, (high - low).argmax()].argsort(stable=True)]
        lower = parts // 2
        cut = len(nodes) * lower // parts
        if rank < lower:
            nodes, parts = nodes[:cut], lower
        else:
            nodes, parts, rank = nodes[cut:], parts - lower, rank - lower
    return nodes.sort().values
