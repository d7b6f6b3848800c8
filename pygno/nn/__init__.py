"""Layers that converge as the mesh is refined. All are called in the same way."""

from pygno.nn.attention import Attention
from pygno.nn.codomain_attention import CodomainAttention
from pygno.nn.encodings import (
    PeriodicEncoding,
    RandomFourierEncoding,
    RotaryEncoding,
    SinusoidalEncoding,
)
from pygno.nn.gno_conv import GNOConv
from pygno.nn.linear_attention import LinearAttention
from pygno.nn.local_attention import LocalAttention
from pygno.nn.local_conv import LocalConv
from pygno.nn.mollifier import Mollifier
from pygno.nn.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm
from pygno.nn.patch_attention import PatchAttention
from pygno.nn.pooling import KernelAverage, Pool, SmoothPool
from pygno.nn.radii import MultiRadius, VaryingRadius
from pygno.nn.slice_attention import SliceAttention
from pygno.nn.spectral_conv import SpectralConv
from pygno.nn.stencil_layers import DiffConv, Interpolate

__all__ = [
    "Attention",
    "BatchNorm",
    "CodomainAttention",
    "DiffConv",
    "GNOConv",
    "GroupNorm",
    "InstanceNorm",
    "Interpolate",
    "KernelAverage",
    "LayerNorm",
    "LinearAttention",
    "LocalAttention",
    "LocalConv",
    "Mollifier",
    "MultiRadius",
    "PatchAttention",
    "PeriodicEncoding",
    "Pool",
    "RandomFourierEncoding",
    "RotaryEncoding",
    "SinusoidalEncoding",
    "SliceAttention",
    "SmoothPool",
    "SpectralConv",
    "VaryingRadius",
]
