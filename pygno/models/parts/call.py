"""The checks on the arguments of ``model(data, query_pos, query_batch)``."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pygno.checks import check_dim, check_weights
from pygno.data import NO_WEIGHTS, split_into
from pygno.nn.base import masked_at_zero_weight
from pygno.nn.geometry import Geometry
from pygno.ops import ranks
from pygno.ops.graph.csr import is_index
from pygno.transforms.transform import unbatched


def sources_of(data: Any, dim: int, query_pos: Any, query_batch: Any) -> Geometry:
    check_data(data, dim)
    if "quad_weight" not in data:
        raise TypeError(NO_WEIGHTS)
    weight = check_weights(data.quad_weight, data.pos)
    check_queries(data, query_pos, query_batch)
    return points_of(data.pos, weight, data.batch, data)


def points_of(
    pos: Tensor, weight: Tensor, batch: Tensor | None, mesh: Data | None = None
) -> Geometry:
    ranks.check_one_sample(batch)
    if ranks.is_split():
        _check_parts_differ(pos)
    return Geometry(pos, weight, None if ranks.is_split() else batch, mesh=mesh)


def samples_of(
    data: Data, query_pos: Tensor | None, query_batch: Tensor | None
) -> list[tuple[Data, Tensor | None]]:
    """Each sample by itself, with its own queries."""
    if data.batch is None or not len(data.batch):
        return [(data, query_pos)]
    return [
        (
            sample,
            query_pos if query_pos is None or query_batch is None else query_pos[query_batch == k],
        )
        for k, sample in enumerate(unbatched(data))
    ]


def input_of(data: Data, channels: int, dtype: torch.dtype) -> Tensor:
    x, shape = data.x, (len(data.pos), channels)
    if not isinstance(x, Tensor) or x.shape != shape:
        given = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(
            f"data.x must be {list(shape)}, not {given}. "
            "Choose it with pygno.transforms.SelectFields, or change in_channels."
        )
    is_cast = torch.is_autocast_enabled(x.device.type) and x.is_floating_point()
    if x.dtype != dtype and not is_cast:
        raise TypeError(f"data.x is {x.dtype}, but the model is {dtype}. Convert one with .to().")
    return masked_at_zero_weight(x, data.quad_weight).to(dtype)


def check_data(data: Any, dim: int) -> None:
    if not isinstance(data, Data):
        raise TypeError(f"data must be a Data or a Batch, not {type(data).__name__}.")
    check_dim(data.pos, dim)
    check_place(data)


def check_place(data: Data) -> None:
    if (parts := split_into(data)) not in (1, ranks.place()[1]):
        raise ValueError(
            f"data is one of {parts} parts of a mesh. Call the model on as many ranks, inside "
            "`with pygno.distributed.split_mesh():`."
        )


def check_queries(data: Data, pos: Any, batch: Any) -> None:
    if pos is None:
        if batch is not None:
            raise ValueError("query_batch needs query_pos.")
        return
    if not isinstance(pos, Tensor) or pos.shape[1:] != data.pos.shape[1:]:
        given = list(pos.shape) if isinstance(pos, Tensor) else type(pos).__name__
        raise ValueError(f"query_pos must be a tensor [m, {data.pos.shape[1]}], not {given}.")
    samples = _count_samples(data)
    if batch is None:
        if samples > 1:
            raise ValueError(f"data holds {samples} samples. Pass query_batch to choose.")
        return
    if not is_index(batch) or batch.shape != (len(pos),):
        raise ValueError(f"query_batch must hold {len(pos)} integers, one for each query.")
    if len(batch) > 0 and int(batch[-1]) >= samples:
        raise ValueError(f"query_batch names sample {int(batch[-1])}, but data has {samples}.")


def _check_parts_differ(pos: Tensor) -> None:
    ends = ranks.joined(torch.cat([pos[:1], pos[-1:]]).detach().view(-1, 2 * pos.shape[1]))
    if len(ends) == ranks.place()[1] and (ends == ends[0]).all():
        raise ValueError(
            "every rank has the same points, which split_mesh() would count once for each. "
            "Pass what pygno.distributed.partition gave, or call the model outside the block."
        )


def _count_samples(data: Data) -> int:
    if isinstance(data, Batch):
        return data.num_graphs
    return 1 if data.batch is None or len(data.batch) == 0 else int(data.batch[-1]) + 1
