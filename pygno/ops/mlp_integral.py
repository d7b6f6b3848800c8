"""The kernel integral of an MLP, which the core runs without storing anything for each edge."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pygno.ops import fused, jets, native
from pygno.ops.backend import accumulation_dtype, backend_for, is_transformed
from pygno.ops.derivatives import final_order, requested_order, watch_promises
from pygno.ops.fused import Operands
from pygno.ops.gradients import reference_gradients
from pygno.ops.integral import Quadrature, kernel_integral


class Mlp(NamedTuple):
    """A kernel of the scaled offset, with GELU between its layers.

    The terms, ``[n, hidden]`` and ``[m, hidden]``, are added to the first layer's output. Through
    them the kernel can depend on anything that is known at the sources and the queries.
    """

    kind: str  # one of fused.KINDS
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
    if backend == "native" and not is_transformed() and fused.supports(operands):
        return _fused(operands).to(f.dtype)
    return _reference(operands, backend).to(f.dtype)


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
    ctx.options = inputs[fused.TENSORS :]
    # A copy, because the caller may change the output in place.
    needs_out = Operands(*inputs).normalize and any(ctx.needs_input_grad[fused.GEOMETRY])
    ctx.save_for_backward(scale, out.clone() if needs_out else None, *inputs[: fused.TENSORS])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    scale, out, *tensors = ctx.saved_tensors
    needed = list(ctx.needs_input_grad[: fused.DIFFERENTIABLE])
    if torch.is_grad_enabled() or is_transformed():
        grads = reference_gradients(_reference, Operands(*tensors, *ctx.options), grad, needed)
    else:
        mean = None if out is None else (out.double() * grad).sum((1, 2))
        grads = fused.integrate_backward(*tensors, *ctx.options, scale, grad, mean, needed)
    grads = [grad if need else None for grad, need in zip(grads, needed, strict=True)]
    return *grads, *[None] * (len(Operands._fields) - len(grads))


fused.integrate.register_autograd(_backward, setup_context=_save)
