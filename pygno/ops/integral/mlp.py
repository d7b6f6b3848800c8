"""The kernel integral of an MLP, which the core runs without storing anything for each edge."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops.backends import native, self_check, tensor_cores
from pygno.ops.backends.choice import backend_for
from pygno.ops.backends.gradients import must_repeat, needs_gradient, reference_gradients
from pygno.ops.backends.tensor_cores import EXACT
from pygno.ops.backends.tracing import is_transformed
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.integral import fused, jets
from pygno.ops.integral.derivatives import final_order, requested_order, watch_promises
from pygno.ops.integral.operands import DIFFERENTIABLE, GEOMETRY, KINDS, TENSORS, Operands
from pygno.ops.integral.random_problem import RandomProblem, Rule, rule_of, with_gradients
from pygno.ops.integral.reference import Quadrature, kernel_integral

_MAX_LAYERS = 16  # max_layers in csrc/kernels.h

Shape = tuple[str, tuple[int, ...], int, tuple[bool, bool]]
"""A kernel's kind and widths, the channels, and whether it has a source term and a query term."""


class Mlp(NamedTuple):
    """A kernel of the scaled offset, with GELU between its layers.

    The terms, ``[n, hidden]`` and ``[m, hidden]``, are added to the first layer's output. Through
    them the kernel can depend on anything that is known at the sources and the queries.
    """

    kind: str  # one of KINDS
    layers: Sequence[tuple[Tensor, Tensor]]  # weight and bias, as in torch.nn.Linear
    source_term: Tensor | None
    query_term: Tensor | None


def mlp_integral(mlp: Mlp, f: Tensor, quadrature: Quadrature) -> Tensor:
    """Integrate ``mlp`` against ``f``, from ``[n, functions, c]`` to ``[m, functions, out]``."""
    dtype, backend = accumulation_dtype(f), backend_for(f)
    matrices = [torch.cat([weight.T, bias.unsqueeze(0)]).flatten() for weight, bias in mlp.layers]
    source_term, query_term = (
        None if term is None else term.to(dtype).contiguous()
        for term in (mlp.source_term, mlp.query_term)
    )
    graph, balls = quadrature.graph, quadrature.balls
    operands = Operands(
        features=f.to(dtype).contiguous(),
        parameters=torch.cat(matrices).to(dtype),
        source_term=source_term,
        query_term=query_term,
        source_pos=balls.source_pos,
        query_pos=balls.query_pos,
        quad_weight=quadrature.quad_weight,
        ptr=graph.ptr,
        sources=graph.index,
        consecutive=graph.consecutive,
        period=balls.period,
        radius=balls.radius,
        mollifier=quadrature.mollifier,
        normalize=quadrature.normalize,
        widths=[balls.source_pos.shape[1], *(bias.shape[0] for _, bias in mlp.layers)],
        kind=mlp.kind,
    )
    if precision := _precision_for(operands, tensor_cores.precision_for(f), backend):
        return _fused(operands._replace(precision=precision)).to(f.dtype)
    return _reference(operands, backend).to(f.dtype)


def _precision_for(o: Operands, wanted: str | None, backend: str) -> str | None:
    """The precision of the fastest kernel for this integral; None if only the reference can."""
    if is_transformed() or len(o.widths) - (o.kind == "full") > _MAX_LAYERS + 1:
        return None
    if not native.runs_gpu_kernels(o.ptr.device):
        return EXACT if backend == "native" else None
    if must_repeat(o.differentiable):
        return None
    if wanted == "float16" and not o.normalize:  # The weights of a fine mesh would underflow.
        wanted = "tf32"
    precisions = [EXACT] * (backend == "native")
    if wanted and not o.consecutive and not needs_gradient(o.differentiable[GEOMETRY]):
        precisions.insert(0, wanted)
    terms = o.source_term is not None, o.query_term is not None
    shape = o.kind, tuple(map(int, o.widths)), int(o.features.shape[2]), terms
    rule = rule_of(o.quadrature)
    return _first_usable(tuple(precisions), o.ptr.device, o.features.dtype, shape, rule)


@torch.compiler.assume_constant_result
def _first_usable(
    precisions: Sequence[str], device: torch.device, dtype: torch.dtype, shape: Shape, rule: Rule
) -> str | None:
    kind, widths, channels, _ = shape
    for precision in precisions:
        if precision == EXACT:
            fused_widths = widths[:-1] if kind == "full" else widths
            fits = native.tile_edges(device, dtype, fused_widths, channels, KINDS.index(kind)) > 0
        else:
            fits = widths[0] <= 16 and len(widths) <= 4 and max(widths[1:-1]) <= 64
        options, tolerance = (precision, dtype, shape, rule), tensor_cores.TOLERANCES[precision]
        if kind == "full" and dtype == torch.float32 and tensor_cores.allows_tf32():
            tolerance = max(tolerance, tensor_cores.TOLERANCES["tf32"])  # for torch's last layer
        if fits and self_check.passes(trial, device, *options, tolerance=tolerance):
            return precision
    return None


def trial(
    device: torch.device, precision: str, dtype: torch.dtype, shape: Shape, rule: Rule
) -> tuple[list[Tensor], list[Tensor]]:
    """For the self-check: a kernel's output and gradients, and the reference's in float64."""
    (kind, widths, channels, terms), problem = shape, RandomProblem(device, rule)
    (graph, balls, weight, *options), points = problem.quadrature, problem.points
    matrices = [problem.normal((a + 1) * b) / a**0.5 for a, b in itertools.pairwise(widths)]
    values: list[Any] = [problem.normal(points, 2, channels), torch.cat(matrices)]
    values += [problem.normal(points, widths[1]) if term else None for term in terms]
    geometry = [part.requires_grad_(precision == EXACT) for part in (*balls[:2], weight)]

    def operands(dtype: torch.dtype) -> Operands:
        leaves = [x if x is None else x.to(dtype).requires_grad_() for x in values]
        settings = *balls[2:], *options, widths, kind, precision, 0
        return Operands._make([*leaves, *geometry, *graph, *settings])

    own, wide = operands(dtype), operands(torch.float64)
    return (
        with_gradients(fused.integrate(*own)[0], own.differentiable),
        with_gradients(_reference(wide, "reference"), wide.differentiable),
    )


def _fused(o: Operands) -> Tensor:
    """If the derivatives in the queries are announced, the core carries them along with the value.

    The result is then their Taylor polynomial, which autograd differentiates without any edges.
    """
    order = final_order(o.query_pos)
    if not 0 < order <= jets.MAX_ORDER or not _has_jets(o):
        return fused.integrate(*o)[0]
    fixed = o._replace(query_pos=o.query_pos.detach(), order=order)
    streams = fused.integrate(*fixed)[0].unflatten(1, (fixed.streams, o.features.shape[1]))
    step = (fixed.query_pos - o.query_pos) / o.quadrature.balls.length
    watch_promises(step)
    return jets.taylor(streams.flatten(2), step, order).view_as(streams[:, 0])


def _has_jets(o: Operands) -> bool:
    return not (
        o.query_pos.shape[1] > jets.MAX_DIM
        or native.runs_gpu_kernels(o.ptr.device)
        or o.source_pos.requires_grad
        or o.quad_weight.requires_grad
        or requested_order(o.query_term)
    )


def _reference(o: Operands, backend: str) -> Tensor:
    if o.order > 0:

        def shifted(step: Tensor) -> Tensor:
            query_pos = o.query_pos - step * o.quadrature.balls.length
            return _reference(o._replace(query_pos=query_pos, order=0), backend)

        zero = o.query_pos.new_zeros(o.query_pos.shape[1])
        return jets.jets_of(shifted, zero, o.order).flatten(1, 2)

    shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(o.widths)]
    pieces = o.parameters.split([rows * columns for rows, columns in shapes])
    first, *rest = (piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True))

    def kernel(offset: Tensor, source: Tensor, query: Tensor) -> Tensor:
        z = torch.addmm(first[-1], offset, first[:-1])
        if o.source_term is not None:
            z = z + o.source_term[source]
        if o.query_term is not None:
            z = z + o.query_term[query]
        for matrix in rest:
            z = torch.addmm(matrix[-1], torch.nn.functional.gelu(z), matrix[:-1])
        return z.unflatten(1, (o.out_channels, o.features.shape[2])) if o.kind == "full" else z

    with torch.autocast(o.features.device.type, enabled=False):
        return kernel_integral(
            kernel, o.features, o.quadrature, backend, sum(o.widths), random=False
        )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    out, scale = output
    ctx.mark_non_differentiable(scale)
    ctx.options = inputs[TENSORS:]
    # A copy, because the caller may change the output in place.
    needs_out = Operands(*inputs).normalize and any(ctx.needs_input_grad[GEOMETRY])
    ctx.save_for_backward(scale, out.clone() if needs_out else None, *inputs[:TENSORS])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    scale, out, *tensors = ctx.saved_tensors
    needed = list(ctx.needs_input_grad[:DIFFERENTIABLE])
    if torch.is_grad_enabled() or is_transformed():
        grads = reference_gradients(_reference, Operands(*tensors, *ctx.options), grad, needed)
    else:
        mean = None if out is None else (out.double() * grad).sum((1, 2))
        grads = fused.integrate_backward(*tensors, *ctx.options, scale, grad, mean, needed)
    grads = [grad if need else None for grad, need in zip(grads, needed, strict=True)]
    return *grads, *[None] * (len(Operands._fields) - len(grads))


fused.integrate.register_autograd(_backward, setup_context=_save)
