"""The five exact laws. A new layer or model needs one line in LAYERS."""

import functools

import pytest
import torch
from refinement.meshes import box
from torch import nn
from torch_geometric.data import Data

import pygno
from pygno.models import (
    FNO,
    GINO,
    GNO,
    SFNO,
    UNO,
    DeepONet,
    MultiScaleGNO,
    OFormer,
    PCANet,
    TransformerNO,
)
from pygno.nn import (
    Attention,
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
    "gino": lambda: AsLayer(GINO(3, 2, 2, channels=8, depth=1, resolution=(6, 5))),
    "multiscale": lambda: AsLayer(MultiScaleGNO(3, 2, 2, channels=8, depth=1, cell_size=0.2)),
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


pytestmark = pytest.mark.filterwarnings(
    "ignore:1 of .* points have too few neighbours", "ignore:a sample's weights do not add up"
)


@pytest.fixture(params=LAYERS)
def layer(request):
    """Tests ask for it after their back end, so that it is made on that device."""
    return LAYERS[request.param]().double().eval()


def sample(layer, points=80):
    x = torch.randn(2, points, layer.in_channels)
    pos, weight = torch.rand(points, 2), torch.rand(points) / points
    return x.double(), pos.double(), weight.double()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("layer", [k for k in LAYERS if k not in POINT_VALUES], indirect=True)
def test_splitting_a_point_changes_nothing(backend, layer):
    x, pos, weight = sample(layer)
    index = torch.cat([torch.arange(80), torch.arange(0, 80, 3)])
    halved = (weight / torch.bincount(index))[index]
    assert_same(layer(x[:, index], pos[index], halved), layer(x, pos, weight)[:, index])


@pytest.mark.parametrize("value", [1e6, torch.nan])
def test_a_source_of_weight_zero_has_no_influence(backend, layer, value):
    x, pos, weight = sample(layer)
    weight[60:], x[:, 60:] = 0, value
    assert_same(layer(x, pos, weight)[:, :60], layer(x[:, :60], pos[:60], weight[:60]))


def test_permuting_the_points_permutes_the_output(backend, layer):
    x, pos, weight = sample(layer)
    order = torch.randperm(80)
    assert_same(layer(x[:, order], pos[order], weight[order]), layer(x, pos, weight)[:, order])


def test_a_batch_gives_what_its_samples_give_alone(backend, layer):
    sizes = torch.tensor([50, 0, 1, 70])
    samples = [sample(layer, points) for points in sizes.tolist()]
    x, pos, weight = zip(*samples, strict=True)
    together = layer(
        torch.cat(x, 1), torch.cat(pos), torch.cat(weight), torch.repeat_interleave(sizes)
    )
    assert_same(together, torch.cat([layer(*alone) for alone in samples], 1))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_every_back_end_gives_what_the_reference_gives(fast_backend, layer, dtype, tolerance):
    layer = layer.to(dtype)
    inputs = [tensor.to(dtype).requires_grad_() for tensor in sample(layer, 150)]

    def values_and_gradients():
        out = layer(*inputs)
        leaves = [*inputs, *layer.parameters()]
        return out, *torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)

    actual = values_and_gradients()
    with pygno.use_backend("reference"):
        expected = values_and_gradients()
    # A gradient that is zero in theory, as that of a key's bias is, holds nothing but rounding.
    rounding = 10 * torch.finfo(dtype).eps * max([0, *(b.abs().max().item() for b in expected[4:])])
    for a, b in zip(actual, expected, strict=True):
        size = b.abs().max().item()
        torch.testing.assert_close(
            a, b, rtol=0, atol=tolerance * size if size > rounding else rounding
        )
