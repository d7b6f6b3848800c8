"""Every layer and model, for the tests of the laws and of split meshes. A new one needs a line."""

import functools
from unittest.mock import patch

import torch
from refinement.meshes import box
from torch import nn
from torch_geometric.data import Data

from pygno.models import (
    FNO,
    GINO,
    GNO,
    SFNO,
    UNO,
    BoundaryNO,
    DeepONet,
    MultiScaleGNO,
    OFormer,
    PCANet,
    TransformerNO,
)
from pygno.models.parts.walls import Walls, walls_of
from pygno.nn import (
    Attention,
    BallLayer,
    BasisConv,
    BatchNorm,
    CodomainAttention,
    DiffConv,
    EncoderDecoder,
    GNOConv,
    GridNetwork,
    GroupNorm,
    InstanceNorm,
    Interpolate,
    KernelAverage,
    LaplaceBasis,
    LaplaceConv,
    LayerNorm,
    LeastSquaresEncoder,
    LinearAttention,
    LinearDecoder,
    LocalAttention,
    LocalConv,
    LowRankConv,
    MultiRadius,
    NomadConv,
    NomadDecoder,
    PatchAttention,
    PolynomialBasis,
    Pool,
    RotaryEncoding,
    SensorEncoder,
    SliceAttention,
    SmoothPool,
    SpectralConv,
    SphericalConv,
    VaryingRadius,
    WaveletConv,
    thin_sources,
)

EVERYTHING = ("source_pos", "source_x", "query_pos", "query_x")


def own_kernel():
    return nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 12), nn.Unflatten(1, (4, 3)))


class AsLayer(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.in_channels = model, model.in_channels

    def forward(self, x, pos, quad_weight, batch=None):
        return torch.stack(
            [self.model(Data(f, pos=pos, quad_weight=quad_weight, batch=batch)) for f in x]
        )


class InSquare(AsLayer):
    """The points are a quadrature of the unit square, whose walls the model is given."""

    def forward(self, x, pos, quad_weight, batch=None):
        walls = Walls(*(part.to(pos.device) for part in walls_of(square())))
        with patch.object(self.model, "_walls_and_values", lambda _: (walls, 0 * walls.corners)):
            return super().forward(x, pos, quad_weight, batch)


class PoolAndBack(nn.Module):
    in_channels = 3

    def __init__(self, pool):
        super().__init__()
        self.pool, self.layer = pool, GNOConv(3, 2, 2, 0.5, mollifier="octic")

    def forward(self, x, pos, quad_weight, batch=None):
        coarse = self.pool(x, pos, quad_weight, batch)
        return self.pool.unpool(self.layer(*coarse), coarse, pos, batch)


class InterpolateBeside(Interpolate):
    def forward(self, x, pos, quad_weight, batch=None):
        batches = None if batch is None else (batch, batch)
        return super().forward(x, (pos, 0.9 * pos + 0.05), quad_weight, batches)


class OnSphere(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.in_channels = layer, layer.in_channels

    def forward(self, x, pos, quad_weight, batch=None):
        lifted = nn.functional.pad(4 * pos - 2, (0, 1), value=0.5)
        return self.layer(x, nn.functional.normalize(lifted), quad_weight, batch)


class WithBasis(LaplaceConv):
    def __init__(self):
        super().__init__(3, 2, 1.1)
        self.basis = LaplaceBasis(square().to(self.weight.device), 8)
        self.basis.measure.fill_(torch.nan)  # The laws hold for weights of any total.

    def forward(self, *call):
        return super().forward(*call, basis=self.basis)


@functools.cache
def square():
    with torch.device("cpu"):
        return box("triangle", 3, jitter=0.3)


def pca_net():
    mesh = square().clone().to(torch.get_default_device())
    samples = [mesh.clone().update({k: torch.randn(16, 3) for k in "xy"}) for _ in range(5)]
    return AsLayer(PCANet(3, 3, 2, modes=3, hidden=(8,)).fit(samples))


def projection():
    basis = PolynomialBasis(2, 3)
    return EncoderDecoder(LeastSquaresEncoder(3, basis), LinearDecoder(2, basis), (8,))


def sensors(**options):
    encoder = SensorEncoder(3, torch.rand(5, 2), **options)
    return EncoderDecoder(encoder, NomadDecoder(2, 2, 4, hidden=(8,)), (8,))


class OwnIntegrand(BallLayer):
    reads_queries = True

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.linear = nn.Linear(self.in_channels, self.out_channels)

    def integrand(self, offset, x_source, x_query):
        return self.linear(x_source * x_query).tanh() * offset[:, :1].cos()


def small(kind, dim=2, **options):
    return AsLayer(kind(3, 2, dim, channels=8, depth=1, modes=3, **options))


def transformer(mixer, **options):
    return AsLayer(TransformerNO(3, 2, 2, channels=8, heads=2, depth=1, mixer=mixer, **options))


# Each works in the unit square.
LAYERS = {
    "diagonal": lambda: GNOConv(3, 4, 2, 0.3),
    "scalar": lambda: GNOConv(3, 2, 2, 0.3, kernel="scalar", mollifier="octic", bias=True),
    "full": lambda: GNOConv(3, 5, 2, 0.3, kernel="full", mollifier="bump", hidden=(17,)),
    "unnormalised": lambda: GNOConv(3, 3, 2, 0.3, normalize=False, mollifier="quartic"),
    "periodic": lambda: GNOConv(3, 3, 2, 0.3, period=1, mollifier="cosine", bias="mlp"),
    "global": lambda: GNOConv(3, 3, 2, None, kernel_inputs=("source_pos", "query_pos")),
    "nonlinear": lambda: GNOConv(3, 4, 2, 0.3, kernel="full", kernel_inputs=EVERYTHING),
    "general": lambda: GNOConv(3, 4, 2, 0.3, kernel_inputs=EVERYTHING, multiply=False),
    "own kernel": lambda: GNOConv(3, 4, 2, 0.3, kernel=own_kernel(), kernel_inputs=["source_x"]),
    "local conv": lambda: LocalConv(3, 4, 2, 0.3, degree=2, mollifier="quartic", bias=True),
    "isotropic conv": lambda: LocalConv(3, 3, 2, 0.3, basis="isotropic", groups=3, period=1),
    "from conv": lambda: LocalConv.from_conv(nn.Conv2d(3, 2, (3, 2)), (0.1, 0.08)),
    "varying radius": lambda: VaryingRadius(LocalAttention(4, 2, 2, 0.3), lambda y: 0.2 + y[:, 0]),
    "multi radius": lambda: MultiRadius(GNOConv(3, 4, 2, 0.3, hidden=(8,)), [0.2, 0.4]),
    "own mollifier": lambda: GNOConv(3, 3, 2, 0.3, mollifier=lambda t: (1 - t) ** 4 * (1 + 4 * t)),
    "thinned": lambda: thin_sources(GNOConv(3, 4, 2, 0.3, kernel_inputs=EVERYTHING), 0.5),
    "thinned attention": lambda: thin_sources(LocalAttention(6, 2, 2, 0.3, period=1), 0.4),
    "own integrand": lambda: OwnIntegrand(3, 2, 2, 0.3, mollifier="quartic"),
    "own at two radii": lambda: MultiRadius(thin_sources(OwnIntegrand(3, 2, 2, 0.3)), [0.2, 0.4]),
    "kernel average": lambda: KernelAverage(3, 2, 0.3),
    "pool and back": lambda: PoolAndBack(Pool(0.2)),
    "smooth pool and back": lambda: PoolAndBack(SmoothPool(0.2, period=(None, 1))),
    "spectral": lambda: SpectralConv(3, 2, 2, (3, 2), padding=(0.3, 0)),
    "polynomial": lambda: BasisConv(3, 2, PolynomialBasis(2, (3, 2))),
    "wavelet": lambda: WaveletConv(3, 2, 2, (2, 1)),
    "spherical": lambda: OnSphere(SphericalConv(3, 2, 4)),
    "laplace": WithBasis,
    "low rank": lambda: LowRankConv(3, 2, 2, 4, hidden=(8,)),
    "nomad": lambda: NomadConv(3, 2, 2, 4, hidden=(8,), period=(1, None)),
    "least squares": projection,
    "sensors": sensors,
    "grid network": lambda: GridNetwork(3, 2, nn.Conv2d(3, 2, 3, padding=1), (4, 5), radius=0.3),
    "derivative": lambda: DiffConv(3, 2, 2, order=2, length=0.1, bias=True),
    "periodic derivative": lambda: DiffConv(3, 2, 2, period=(1, None)),
    "interpolate": lambda: InterpolateBeside(3),
    "attention": lambda: Attention(6, 2),
    "rotary attention": lambda: Attention(10, 2, rotary=RotaryEncoding(2, 1)),
    "galerkin": lambda: LinearAttention(6, 2),
    "fourier": lambda: LinearAttention(8, 2, form="fourier", rotary=RotaryEncoding(2, 1)),
    "normalized": lambda: LinearAttention(6, 2, form="normalized"),
    "slice": lambda: SliceAttention(6, 2, slices=5),
    "codomain": lambda: CodomainAttention(12, 2, 3),
    "patch": lambda: PatchAttention(6, 2, 2, patches=(3, 4), period=(1, None)),
    "local": lambda: LocalAttention(6, 2, 2, 0.3),
    "smooth local": lambda: LocalAttention(6, 3, 2, 0.3, mollifier="quartic", period=1),
    "instance norm": lambda: InstanceNorm(3),
    "group norm": lambda: GroupNorm(6, 2),
    "layer norm": lambda: LayerNorm(3),
    "batch norm": lambda: BatchNorm(3),
    "slice transformer": lambda: transformer("slice"),
    "softmax transformer": lambda: transformer("softmax", period=1),
    "linear transformer": lambda: transformer("fourier", decoder="normalized"),
    "codomain transformer": lambda: transformer("codomain"),
    "patch transformer": lambda: transformer("patch", decoder=False),
    "local transformer": lambda: transformer("local", radius=0.3),
    "gno": lambda: AsLayer(GNO(3, 2, 2, channels=8, depth=1, radius=0.25)),
    "thinned gno": lambda: thin_sources(AsLayer(GNO(3, 2, 2, channels=8, depth=1, radius=0.3))),
    "gino": lambda: AsLayer(GINO(3, 2, 2, channels=8, depth=1, resolution=(6, 5))),
    "multiscale": lambda: AsLayer(MultiScaleGNO(3, 2, 2, channels=8, depth=1, cell_size=0.2)),
    "boundary": lambda: AsLayer(
        BoundaryNO(3, 2, 2, channels=8, depth=1, walls=False, case_inputs=[1], case_outputs=[0])
    ),
    "boundary with walls": lambda: InSquare(BoundaryNO(3, 2, 2, channels=8, case_inputs=[0, 1, 2])),
    "fno": lambda: small(FNO),
    "integral fno": lambda: small(FNO, local="integral", period=1, decoder=False),
    "differential fno": lambda: small(FNO, local="differential", decoder=False),
    "sfno": lambda: OnSphere(small(SFNO, 3)),
    "uno": lambda: small(UNO, levels=1, decoder=False),
    "oformer": lambda: small(OFormer, heads=2),
    "deeponet": lambda: AsLayer(DeepONet(3, 2, 2, sensors=3, modes=4, hidden=(8,), radius=0.3)),
    "pca net": pca_net,
}
POINT_VALUES = {"derivative", "periodic derivative", "interpolate", "sensors", "differential fno"}
