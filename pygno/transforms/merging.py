"""One value for a point out of several, for numbers, labels and masks alike."""

import torch
from torch import Tensor

from pygno.mesh.attributes import is_label
from pygno.quadrature.coarsening import Coarsening


def merge(value: Tensor, coarse: Coarsening) -> Tensor:
    """The weighted mean of numbers, the commonest of labels, and the union of masks."""
    columns = value.reshape(len(value), -1)
    if value.dtype == torch.bool:
        merged = coarse.mean(columns.double()) > 0
    elif is_label(value):
        merged = torch.stack([_commonest(column, coarse) for column in columns.T], dim=1)
    else:
        merged = coarse.mean(columns)
    return merged.view(len(merged), *value.shape[1:])


def _commonest(label: Tensor, coarse: Coarsening) -> Tensor:
    """The label with the most weight in each cell, and the greatest of them in a tie."""
    labels, rank = label.unique(return_inverse=True)
    pair = (coarse.cluster * len(labels) + rank).unique(return_inverse=True)[1]
    votes = pair.bincount(coarse.share.detach())[pair]
    most = votes.new_zeros(len(coarse.pos)).scatter_reduce(0, coarse.cluster, votes, "amax")
    winners = torch.where(votes == most[coarse.cluster], rank, 0)
    return labels[torch.zeros_like(coarse.batch).scatter_reduce(0, coarse.cluster, winners, "amax")]
