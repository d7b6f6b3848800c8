"""Layers that converge as the mesh is refined. All are called in the same way."""

from pygno.nn.attention import Attention
from pygno.nn.bases.basis import Basis
from pygno.nn.bases.boxes import FourierBasis, PolynomialBasis
from pygno.nn.bases.laplace import LaplaceBasis
from pygno.nn.bases.learned import LearnedBasis
from pygno.nn.bases.pca import PCABasis
from pygno.nn.bases.sphere import SphericalBasis
from pygno.nn.bases.wavelets import WaveletBasis
from pygno.nn.basis_conv import BasisConv, SphericalConv, WaveletConv
from pygno.nn.codomain_attention import CodomainAttention
from pygno.nn.decoders import LinearDecoder, NomadDecoder
from pygno.nn.encoder_decoder import EncoderDecoder, LowRankConv, NomadConv
from pygno.nn.encoders import InnerProductEncoder, LeastSquaresEncoder, SensorEncoder
from pygno.nn.encodings import (
    PeriodicEncoding,
    RandomFourierEncoding,
    RotaryEncoding,
    SinusoidalEncoding,
)
from pygno.nn.gno_conv import GNOConv
from pygno.nn.grid_network import GridNetwork
from pygno.nn.laplace_conv import LaplaceConv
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
from pygno.nn.thinning import thin_sources

__all__ = [
    "Attention",
    "Basis",
    "BasisConv",
    "BatchNorm",
    "CodomainAttention",
    "DiffConv",
    "EncoderDecoder",
    "FourierBasis",
    "GNOConv",
    "GridNetwork",
    "GroupNorm",
    "InnerProductEncoder",
    "InstanceNorm",
    "Interpolate",
    "KernelAverage",
    "LaplaceBasis",
    "LaplaceConv",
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
