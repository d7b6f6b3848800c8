import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from pygno.ops import (
    aggregate,
    edge_offsets,
    radius_graph,
    segment_expand,
    segment_mean,
    segment_softmax,
    segment_sum,
    to_csr,
)
from pygno.ops.backends.choice import backend_for
from pygno.ops.graph.reduce import row_max

lengths = st.lists(st.sampled_from([0, 0, 1, 2, 7, 300]), max_size=8)
shapes = st.sampled_from([(), (1,), (3,), (16,), (37,), (2, 9), (0,)])
dtypes = st.sampled_from([torch.float32, torch.float64])


def pointers(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)])


@given(lengths, shapes, dtypes)
def test_segments_match_a_loop(backend, lengths, shape, dtype):
    ptr, src = pointers(lengths), torch.randn(sum(lengths), *shape, dtype=dtype)
    sums, means, softmax = (f(src, ptr) for f in (segment_sum, segment_mean, segment_softmax))
    expanded = segment_expand(sums, ptr, len(src))
    assert sums.shape == means.shape == (len(lengths), *shape)
    for j, rows in enumerate(map(slice, ptr[:-1], ptr[1:])):
        torch.testing.assert_close(sums[j], src[rows].sum(0), atol=1e-4, rtol=0)
        torch.testing.assert_close(means[j], src[rows].mean(0).nan_to_num())
        torch.testing.assert_close(softmax[rows], src[rows].softmax(0))
        assert (expanded[rows] == sums[j]).all()


@given(lengths, shapes, dtypes, st.integers(0, 3))
def test_aggregate_and_its_gradients_match_a_loop(backend, lengths, shape, dtype, weighted):
    ptr, index = pointers([*lengths, 1]), torch.randint(11, (sum(lengths) + 1,))
    x = torch.randn(11, *shape, dtype=dtype, requires_grad=True)
    weight = torch.randn((len(index), *shape)[: max(weighted, 1)], dtype=dtype, requires_grad=True)
    factor = weight.view(*weight.shape, *[1] * (x.dim() - weight.dim())) if weighted else 1
    expected = torch.stack(
        [part.sum(0) for part in (factor * x[index]).tensor_split(ptr[1:-1].tolist())]
    )
    out = aggregate(x, ptr, index, weight if weighted else None)
    grad, inputs = torch.randn_like(out), [x, weight] if weighted else [x]
    torch.testing.assert_close(
        (out, torch.autograd.grad(out, inputs, grad)),
        (expected, torch.autograd.grad(expected, inputs, grad)),
        atol=1e-3 if dtype == torch.float32 else 1e-12,
        rtol=0,
    )


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.complex64])
def test_empty_segment(backend, dtype):
    out = segment_sum(torch.tensor([1, 2, 3], dtype=dtype), torch.tensor([0, 2, 2, 3]))
    assert out.dtype == dtype
    assert out.tolist() == [3, 0, 3]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_summed_in_float32(backend, dtype):
    out = segment_sum(torch.ones(4096, dtype=dtype), torch.tensor([0, 4096]))
    assert (out.dtype, out.item()) == (dtype, 4096)


def test_the_maximum_of_nothing_is_minus_infinity(backend):
    lowest = torch.finfo(torch.float32).min
    x = torch.tensor([-math.inf, -math.inf, lowest, -3, -2]).view(-1, 1, 1)
    out = row_max(x, torch.tensor([0, 2, 2, 3, 5]), backend_for(x))
    assert out.flatten().tolist() == [-math.inf, -math.inf, lowest, -2]


def test_softmax_of_extreme_scores(backend):
    scores = torch.tensor([1e30, 1e30, -math.inf, -math.inf, -1e4, -math.inf], requires_grad=True)
    out = segment_softmax(scores, torch.tensor([0, 2, 4, 6]))
    assert out.tolist() == [0.5, 0.5, 0, 0, 1, 0]
    assert torch.autograd.grad(out[0], scores)[0].tolist() == [0.25, -0.25, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "hessian",
    [
        lambda f: lambda x: torch.autograd.functional.hessian(f, x),
        lambda f: lambda x: torch.autograd.functional.hessian(f, x, vectorize=True),
        torch.func.hessian,
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
    ],
)
def test_gradient_and_hessian(backend, hessian):
    def loss(x):
        return segment_sum(x, torch.tensor([0, 2, 3])).square().sum()

    x = torch.tensor([0.0, 1, 2], requires_grad=True)
    assert torch.autograd.grad(loss(x), x)[0].tolist() == [2, 2, 4]
    assert hessian(loss)(x).tolist() == [[2, 2, 0], [2, 2, 0], [0, 0, 2]]


def test_derivatives_match_finite_differences(backend):
    ptr, index = torch.tensor([0, 3, 3, 5]), torch.tensor([2, 0, 2, 1, 3])

    def attention(x, scores):
        return aggregate(x, ptr, index, segment_softmax(scores, ptr))

    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(4, 2, 3), (5, 2)]]
    assert gradcheck(attention, inputs, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(attention, inputs, nondet_tol=1e-12)


@pytest.mark.parametrize("ptr", [[0, 3, 7], [0, 3, 9], [1, 3, 8], [0, 9, 8], [0, -1, 8]])
def test_bad_ptr(backend, ptr):
    with pytest.raises(ValueError, match="ptr must rise from 0 to the number of rows, 8"):
        segment_sum(torch.ones(8), torch.tensor(ptr))


def test_bad_index_and_weight():
    x, ptr = torch.ones(3, 2), torch.tensor([0, 2])
    with pytest.raises(ValueError, match="index refers to point 3"):
        aggregate(x, ptr, torch.tensor([0, 3]))
    with pytest.raises(ValueError, match="weight has the shape"):
        aggregate(x, ptr, torch.tensor([0, 1]), torch.ones(3))


def test_small_integers_do_not_overflow():
    assert segment_sum(torch.ones(300, dtype=torch.uint8), torch.tensor([0, 300])).item() == 300


def test_every_primitive_compiles():
    def smooth(x, pos, edge_index):
        ptr, index = to_csr(edge_index, len(pos), len(pos))
        score = -edge_offsets(pos, edge_index, period=1).square().sum(1)
        score = score * segment_expand(segment_mean(score, ptr), ptr, len(score))
        return aggregate(x, ptr, index, segment_softmax(score, ptr))

    leaves = [torch.rand(40, 2, requires_grad=True) for _ in range(2)]
    edges = radius_graph(leaves[1], 0.3, period=1)
    outputs = [f(*leaves, edges) for f in (smooth, torch.compile(smooth, fullgraph=True))]
    torch.testing.assert_close(
        *[(y, torch.autograd.grad(y.square().sum(), leaves)) for y in outputs]
    )


def test_compiled():
    compiled = torch.compile(segment_sum, fullgraph=True)
    src = torch.tensor([1.0, 2, 3], requires_grad=True)
    out = compiled(src, torch.tensor([0, 2, 2, 3]))
    assert out.tolist() == [3, 0, 3]
    assert torch.autograd.grad(out, src, torch.tensor([4.0, 5, 6]))[0].tolist() == [4, 4, 6]
    with pytest.raises(ValueError, match="ptr must rise"):
        compiled(src, torch.tensor([0, 2, 2, 2]))
