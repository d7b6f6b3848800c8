"""The shape code is as long as the shapes have ways to differ."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pygno.models.parts.shape_code import fit_shape_code


def uniform(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).double() * 2 - 1


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([40, 500]))
def test_a_faint_parameter_is_kept_and_the_curvature_of_a_strong_one_is_not(seed, cases):
    strong, faint, noise = uniform(seed, 3, cases)
    parts = [strong, 0.2 * strong**2, 0.1 * strong**3, 0.005 * faint, 0.0005 * noise]
    basis = fit_shape_code(torch.stack(parts, 1), 32).basis
    assert basis.abs().argmax(0).tolist() == [0, 3]


def test_shapes_that_differ_in_every_way_keep_all_components():
    assert len(fit_shape_code(uniform(0, 60, 20), 12).amplitude) == 12


def test_one_shape_has_no_code():
    assert fit_shape_code(uniform(0, 1, 20).expand(5, -1), 32).basis.shape == (20, 0)
