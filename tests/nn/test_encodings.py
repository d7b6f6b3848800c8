import math

import pytest
import torch

from pygno.nn import PeriodicEncoding, RandomFourierEncoding, RotaryEncoding, SinusoidalEncoding


def waves(*turns):
    angle = 2 * math.pi * torch.tensor([turns])
    return torch.cat([angle.cos(), angle.sin()], dim=1)


def test_sinusoidal_waves_halve_in_length(backend):
    encoding = SinusoidalEncoding(2, 3, wavelength=(2, 10))
    expected = waves(0.05, 0.1, 0.2, 0.03, 0.06, 0.12)
    torch.testing.assert_close(encoding(torch.tensor([[0.1, 0.3]])), expected)
    assert encoding.out_channels == 12


def test_periodic_waves_are_harmonics_and_repeat_far_away_in_a_half_model(backend):
    encoding = PeriodicEncoding(2, (None, 0.7), 3).half()
    pos = torch.tensor([[5.0, 0.07 + 0.7 * 1e6]], dtype=torch.float64)
    torch.testing.assert_close(encoding(pos).float(), waves(0.1, 0.2, 0.3))
    assert encoding.out_channels == 6


def test_random_waves_approach_a_gaussian_kernel_and_are_saved(backend):
    encoding, pos = RandomFourierEncoding(2, 20_000, scale=0.5), torch.rand(6, 2)
    kernel = torch.exp(-2 * (math.pi * 0.5 * torch.cdist(pos, pos)) ** 2)
    features = encoding(pos)
    torch.testing.assert_close(features @ features.T / 20_000, kernel, rtol=0, atol=0.02)
    other = RandomFourierEncoding(2, 20_000)
    other.load_state_dict(encoding.state_dict())
    assert torch.equal(other(pos), features)


def test_random_waves_are_not_rounded_with_their_model(backend):
    encoding, pos = RandomFourierEncoding(2, scale=30), torch.rand(6, 2)
    expected = encoding(pos)
    assert torch.equal(torch.nn.Sequential(encoding).bfloat16()(pos), expected)
    assert encoding.double().wave_vectors.dtype == torch.float64


def test_printing_shows_the_waves_that_the_state_dict_does_not_hold():
    assert "wavelength=(2.0, 10.0)" in repr(RotaryEncoding(2, wavelength=(2, 10)))
    assert "period=(None, 0.7)" in repr(PeriodicEncoding(2, (None, 0.7)))


def test_rotary_turns_pairs_of_channels_and_keeps_the_rest(backend):
    # A quarter turn along the first axis, and half a turn along the second.
    out = RotaryEncoding(2, 1)(torch.tensor([[1.0, 2, 3, 4, 5]]), torch.tensor([[0.5, 1.0]]))
    torch.testing.assert_close(out, torch.tensor([[-3.0, -2, 1, -4, 5]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SinusoidalEncoding(2, 0), "frequencies"),
        (lambda: SinusoidalEncoding(2, wavelength=(1, 2, 3)), "wavelength"),
        (lambda: SinusoidalEncoding(2)(torch.rand(5, 3)), "dim=2"),
        (lambda: PeriodicEncoding(2, None), "period is None"),
        (lambda: RandomFourierEncoding(2, scale=-1), "scale"),
        (lambda: RotaryEncoding(2)(torch.rand(5, 6), torch.rand(5, 2)), "turns 8 channels"),
        (lambda: RotaryEncoding(2)(torch.rand(5, 8), torch.rand(1, 2)), "x must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
