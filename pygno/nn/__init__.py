"""Layers that converge as the mesh is refined. All are called in the same way."""

from pygno.nn.attention.codomain import CodomainAttention
from pygno.nn.attention.linear import LinearAttention
from pygno.nn.attention.local import LocalAttention
from pygno.nn.attention.patch import PatchAttention
from pygno.nn.attention.slice import SliceAttention
from pygno.nn.attention.softmax import Attention
from pygno.nn.ball import BallLayer
from pygno.nn.base import Layer
from pygno.nn.bases.basis import Basis
from pygno.nn.bases.boxes import FourierBasis, PolynomialBasis
from pygno.nn.bases.laplace import LaplaceBasis
from pygno.nn.bases.learned import LearnedBasis
from pygno.nn.bases.pca import PCABasis
from pygno.nn.bases.sphere import SphericalBasis
from pygno.nn.bases.wavelets import WaveletBasis
from pygno.nn.conv.gno import GNOConv
from pygno.nn.conv.local import LocalConv
from pygno.nn.conv.stencil import DiffConv, Interpolate
from pygno.nn.encodings import (
    PeriodicEncoding,
    RandomFourierEncoding,
    RotaryEncoding,
    SinusoidalEncoding,
)
from pygno.nn.geometry import Geometry
from pygno.nn.mollifier import Mollifier
from pygno.nn.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm
from pygno.nn.pooling import KernelAverage, Pool, SmoothPool
from pygno.nn.radii import MultiRadius, VaryingRadius
from pygno.nn.spectral.basis_conv import BasisConv, SphericalConv, WaveletConv
from pygno.nn.spectral.decoders import LinearDecoder, NomadDecoder
from pygno.nn.spectral.encoder_decoder import EncoderDecoder, LowRankConv, NomadConv
from pygno.nn.spectral.encoders import InnerProductEncoder, LeastSquaresEncoder, SensorEncoder
from pygno.nn.spectral.fourier import SpectralConv
from pygno.nn.spectral.grid_network import GridNetwork
from pygno.nn.spectral.laplace import LaplaceConv
from pygno.nn.thinning import thin_sources

__all__ = [
    "Attention",
    "BallLayer",
    "Basis",
    "BasisConv",
    "BatchNorm",
    "CodomainAttention",
    "DiffConv",
    "EncoderDecoder",
    "FourierBasis",
    "GNOConv",
    "Geometry",
    "GridNetwork",
    "GroupNorm",
    "InnerProductEncoder",
    "InstanceNorm",
    "Interpolate",
    "KernelAverage",
    "LaplaceBasis",
    "LaplaceConv",
    "Layer",
    "LayerNorm",
    "LearnedBasis",
    "LeastSquaresEncoder",
    "LinearAttention",
    "LinearDecoder",
    "LocalAttention",
    "LocalConv",
    "LowRankConv",
    "Mollifier",
    "MultiRadius",
    "NomadConv",
    "NomadDecoder",
    "PCABasis",
    "PatchAttention",
    "PeriodicEncoding",
    "PolynomialBasis",
    "Pool",
    "RandomFourierEncoding",
    "RotaryEncoding",
    "SensorEncoder",
    "SinusoidalEncoding",
    "SliceAttention",
    "SmoothPool",
    "SpectralConv",
    "SphericalBasis",
    "SphericalConv",
    "VaryingRadius",
    "WaveletBasis",
    "WaveletConv",
    "thin_sources",
]
