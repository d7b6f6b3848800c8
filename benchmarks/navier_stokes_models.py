"""The contenders of the Navier-Stokes experiment, each as a function from ``Data`` to values."""

import math
from collections.abc import Callable
from functools import partial

import torch
from grid_networks import InterpolatedKernels, UNet, ViT
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models import FNO, GINO, OFormer
from pygno.nn import GridNetwork

UNET, MIXED = "U-Net", "U-Net, mixed resolutions"
# In the order of their cost, so that the workers finish together. Each has its learning rate.
RATES = {
    "OFormer": 0.02,
    "FNO + LocalConv": 0.02,
    MIXED: 0.002,
    "GINO": 0.02,
    "FNO + DiffConv": 0.02,
    UNET: 0.002,
    "FNO": 0.02,
    "ViT": 0.002,
}


class OnImages(nn.Module):
    """Calls a network on a batch of square grids."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, data: Data) -> Tensor:
        n = math.isqrt(len(data.x) // (int(data.batch[-1]) + 1))
        return self.network(data.x.view(-1, 1, n, n)).reshape(-1, 1)


class Interpolated(nn.Module):
    """Calls a network on its own grid, whatever the points are."""

    def __init__(self, network: nn.Module, resolution: int) -> None:
        super().__init__()
        self.layer = GridNetwork(1, 1, network, [resolution] * 2, period=1)

    def forward(self, data: Data) -> Tensor:
        return self.layer(data.x, data.pos, data.quad_weight, data.batch)


def build(name: str, parameters: int, resolution: int, modes: int, kernel: int) -> nn.Module:
    """The model of the width that comes nearest to this many real parameters."""
    fno = partial(FNO, 1, 1, 2, modes=modes, period=1, decoder=False)
    kinds: dict[str, Callable[[int], nn.Module]] = {
        **dict.fromkeys((UNET, MIXED), lambda w: OnImages(UNet(w, kernel))),
        "ViT": lambda w: OnImages(ViT(4 * w, resolution)),
        "FNO": lambda w: fno(channels=w),
        "FNO + LocalConv": lambda w: fno(channels=w, local="integral", radius=3 / resolution),
        "FNO + DiffConv": lambda w: fno(channels=w, local="differential"),
        "OFormer": lambda w: OFormer(
            1,
            1,
            2,
            channels=2 * w + 6,
            heads=2,
            modes=math.ceil(0.75 * modes),
            period=1,
            decoder=False,
        ),
        "GINO": lambda w: GINO(
            1, 1, 2, channels=w, resolution=3 * resolution // 4, modes=modes, period=1, skip=True
        ),
    }
    with torch.device("meta"):
        counts = [count_parameters(kinds[name](1))]
        while counts[-1] < parameters:
            counts.append(count_parameters(kinds[name](len(counts) + 1)))
    return kinds[name](1 + min(range(len(counts)), key=lambda k: abs(counts[k] - parameters)))


def variants(name: str, model: nn.Module, resolution: int) -> dict[str, nn.Module]:
    """Neither interpolation changes the training grid, so both use the U-Net's weights."""
    if name != UNET:
        return {name: model}
    return {
        name: model,
        "U-Net, interpolated kernels": OnImages(InterpolatedKernels(model.network, resolution)),
        "U-Net, interpolated input and output": Interpolated(model.network, resolution),
    }


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
