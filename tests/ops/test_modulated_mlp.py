import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from pygno.ops import use_backend
from pygno.ops.modulated_mlp import ModulatedMlp, modulated_mlp


def random_mlp(samples, points, inputs, channels, depth, outputs, dtype=torch.float64):
    generator = torch.Generator().manual_seed(points)
    shapes = [
        (samples, points, inputs),
        (samples, depth, 2, channels),
        (channels, inputs),
        (channels,),
        (depth, 2, channels, channels),
        (depth, 2, channels),
        (samples, outputs, channels),
        (samples, outputs),
    ]
    parts = (torch.randn(s, dtype=dtype, generator=generator) / s[-1] ** 0.5 for s in shapes)
    return ModulatedMlp(*(part.requires_grad_() for part in parts))


def with_gradients(mlp):
    out = modulated_mlp(mlp)
    return out, *torch.autograd.grad(out.sin().sum(), mlp)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-11)])
@given(
    sizes=st.tuples(
        *(st.integers(*r) for r in ((1, 3), (0, 99), (1, 20), (4, 40), (1, 3), (1, 19)))
    )
)
@example(sizes=(3, 301, 21, 96, 2, 5))  # Two threads share the second sample.
def test_the_kernel_gives_the_values_and_gradients_of_the_reference(
    fast_backend, dtype, tolerance, sizes
):
    mlp = random_mlp(*sizes, dtype)
    found = with_gradients(mlp)
    with use_backend("reference"):
        expected = with_gradients(mlp)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_first_and_second_derivatives_are_those_of_finite_differences():
    def function(*parts):
        return modulated_mlp(ModulatedMlp(*parts))

    mlp = tuple(random_mlp(2, 3, 2, 3, 2, 2))
    assert torch.autograd.gradcheck(function, mlp, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, mlp, fast_mode=True)
