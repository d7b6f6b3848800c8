"""What all transforms share: their ``repr``, and their way with a batch."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.data.separate import separate
from torch_geometric.transforms import BaseTransform

from pygno.checks import plain
from pygno.data import split_into


class Transform(BaseTransform):
    """A transform of one sample, whose arguments are attributes of the same names.

    A batch is taken apart, transformed sample by sample, and put together again.
    """

    _is_pointwise = False  # and so the same on the parts of a split mesh

    def __call__(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise TypeError(f"{type(self).__name__} takes a Data, not {type(data).__name__}.")
        if split_into(data) > 1 and not self._is_pointwise:
            raise ValueError(
                f"{type(self).__name__} would take this part for a whole mesh. Apply it before "
                "pygno.distributed.partition."
            )
        if data.batch is None:
            return super().__call__(data)
        samples = [self.forward(sample) for sample in unbatched(data)]
        return Batch.from_data_list(samples, follow_batch=_followed(data))

    def __repr__(self) -> str:
        return describe(self)


def describe(transform: BaseTransform) -> str:
    """The call that makes a transform. PyG keys its caches on this, so it holds every digit."""
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(type(transform)).parameters.items():
        value = getattr(transform, name)
        arguments.update(value if parameter.kind is parameter.VAR_KEYWORD else {name: value})
    listed = ", ".join(f"{name}={plain(value)!r}" for name, value in arguments.items())
    return f"{type(transform).__name__}({listed})"


def _followed(batch: Data) -> list[str]:
    """The attributes for which ``follow_batch`` made a vector of samples."""
    return [key for key, _ in batch if f"{key}_batch" in batch and f"{key}_ptr" in batch]


def unbatched(batch: Data) -> list[Data]:
    """``to_data_list``, which also keeps what was added or resized since batching."""
    if (batch.batch.diff() < 0).any():
        raise ValueError("data.batch must be sorted. Make batches with PyG's Batch or DataLoader.")
    count = getattr(batch, "_num_graphs", None) or int(batch.batch.max()) + 1
    sizes = batch.batch.bincount(minlength=count).tolist()
    recorded = getattr(batch, "_slice_dict", {})
    slices = {key: at for key, at in recorded.items() if _still_fits(batch, key, at)}
    kind = type(batch).__bases__[-1] if isinstance(batch, Batch) else type(batch)
    offsets = getattr(batch, "_inc_dict", {})
    samples = [separate(kind, batch, i, slices, offsets, decrement=True) for i in range(count)]
    rebuilt = {f"{key}_{end}" for key in _followed(batch) for end in ("batch", "ptr")}
    for key, value in batch:
        if key not in {*slices, *rebuilt, "batch", "ptr", "num_nodes"}:
            for sample, part in zip(samples, _split(batch, key, value, sizes), strict=True):
                sample[key] = part
    return samples


def _still_fits(batch: Data, key: str, slices: Any) -> bool:
    if key not in batch or (key == "edge_index" and "edge_attr" not in batch):
        return False  # New edges, even as many as before, may fall to other samples.
    value = batch[key]
    if not isinstance(value, Tensor):
        return True
    return value.dim() > 0 and value.size(batch.__cat_dim__(key, value) or 0) == slices[-1]


def _split(batch: Data, key: str, value: Any, sizes: list[int]) -> list[Tensor]:
    """Each sample's part of an attribute of which the batch has no record."""
    if key in ("edge_index", "face"):
        value = value.as_tensor() if isinstance(value, EdgeIndex) else value
        sample, start = batch.batch[value[0]], torch.tensor([0, *sizes]).cumsum(0).tolist()
        return [value[:, sample == i] - start[i] for i in range(len(sizes))]
    owner = batch.batch
    if key.startswith("query_") and "query_pos" in batch:
        owner = batch.get("query_batch")
    if isinstance(value, Tensor) and owner is not None and value.shape[:1] == owner.shape:
        parts = [value[owner == i] for i in range(len(sizes))]
        if key == "query_batch" and all(map(len, parts)):
            return [torch.zeros_like(part) for part in parts]
        if not batch.__inc__(key, value):  # or batching would shift it a second time
            return parts
    raise ValueError(
        f"{key!r} was set on the batch and cannot be shared out among its "
        "samples. Transform the samples before batching them."
    )
