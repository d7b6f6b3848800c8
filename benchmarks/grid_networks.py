"""Networks for images on the torus, ``[b, 1, n, n]``, whose receptive fields count pixels."""

import copy
import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Conv(nn.Conv2d):
    """A periodic convolution. With a ``zoom``, its kernel is interpolated to a finer grid.

    That gives what ``pygno.nn.LocalConv.from_conv`` gives there, by a dense convolution.
    """

    zoom = 1.0

    def forward(self, x: Tensor) -> Tensor:
        half = self.kernel_size[0] // 2
        reach = math.ceil((half + 1) * self.zoom) - 1
        new, old = (torch.arange(-n, n + 1).to(self.weight) for n in (reach, half))
        hats = (1 - (new.unsqueeze(1) / self.zoom - old).abs()).clamp(min=0) / self.zoom
        weight = self.weight if self.zoom == 1 else hats @ self.weight @ hats.T
        return functional.conv2d(functional.pad(x, [reach] * 4, "circular"), weight, self.bias)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.branch = nn.Sequential(
            *(nn.GroupNorm(1, inputs), nn.GELU(), Conv(inputs, outputs, kernel)),
            *(nn.GroupNorm(1, outputs), nn.GELU(), Conv(outputs, outputs, kernel)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.branch(x)


class UNet(nn.Module):
    """Four levels of residual blocks with layer normalisation, 1, 2, 2 and 3 times as wide."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 1, 2, 2, 3)]
        self.lift, self.project = nn.Conv2d(1, width, 1), nn.Conv2d(width, 1, 1)
        self.down = nn.ModuleList(Residual(*pair, kernel) for pair in itertools.pairwise(widths))
        self.up = nn.ModuleList(
            Residual(coarse + fine, fine, kernel)
            for coarse, fine in itertools.pairwise(widths[:0:-1])
        )

    def forward(self, x: Tensor) -> Tensor:
        x, kept = self.down[0](self.lift(x)), []
        for block in self.down[1:]:
            kept.append(x)
            x = block(functional.avg_pool2d(x, 2))
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), kept.pop()], 1))
        return self.project(x)


class InterpolatedKernels(nn.Module):
    """A trained U-Net whose kernels keep their size in space on any grid."""

    def __init__(self, network: UNet, resolution: int) -> None:
        super().__init__()
        self.network, self.resolution = copy.deepcopy(network), resolution

    def forward(self, x: Tensor) -> Tensor:
        for module in self.network.modules():
            if isinstance(module, Conv):
                module.zoom = x.shape[-1] / self.resolution
        return self.network(x)


class ViT(nn.Module):
    """Patches of a fixed number of pixels, 8 by 8 in training. Their places are interpolated."""

    def __init__(self, width: int, resolution: int, depth: int = 6) -> None:
        super().__init__()
        patch = resolution // 8
        self.embed = nn.Conv2d(1, width, patch, patch)
        self.places = nn.Parameter(0.2 * torch.randn(1, width, 8, 8))
        layer = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 4, 5 * width // 2, **layer) for _ in range(depth)),
            nn.LayerNorm(width),
        )
        self.project = nn.ConvTranspose2d(width, 1, patch, patch)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        x = x + functional.interpolate(self.places, x.shape[2:], mode="bicubic")
        return self.project(self.blocks(x.flatten(2).mT).mT.reshape(x.shape))
