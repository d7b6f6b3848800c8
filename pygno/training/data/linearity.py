"""Whether a study's cases contradict that its targets are linear in some parameters."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pygno.models.parts.gaussian_process import MOST_CASES, gaussian_kernel, leave_one_out_errors
from pygno.training.data.sample import Sample, by_target
from pygno.training.data.schema import Schema

_TOLERANCE = 0.02  # the relative misfit that a solver's own errors may explain
# A curved fit must be this many times better. With few cases, one of many may do well by luck.
_BETTER, _LUCK = 1.5, 100
_LENGTHS = (math.inf, 8.0, 3.0, 1.0, 0.3)  # of a kernel, in deviations


class Summary(NamedTuple):
    """One case in a few numbers.

    Attributes:
        loads: The parameters in which the targets should be linear.
        setting: Moments of its shape and of its other inputs.
        responses: For each target, integrals that are linear in it.
        sizes: The root mean square of each.
    """

    name: str
    loads: Tensor
    setting: Tensor
    responses: list[Tensor]
    sizes: list[float]


def summary_of(name: str, sample: Sample, schema: Schema) -> Summary:
    def moments(own: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means times 1 and each standardised coordinate; the rms; the centre and spread."""
        pos, weight = sample.pos[0, own], sample.weight[0, own]
        weight = weight / weight.sum()
        center = weight @ pos
        spread = (weight @ (pos - center).square()).sqrt()
        along = (pos - center) / spread.clamp(min=1e-6 * float(spread.max()) + 1e-300)
        tests = torch.cat([weight[:, None], weight[:, None] * along], 1)
        return (
            tests.T @ values,
            (weight @ values.square()).sum().sqrt(),
            torch.cat([center, spread]),
        )

    is_source = sample.location[0] == 0
    inputs, _, shape = moments(is_source, sample.x[0, is_source, 0])
    others = [k for k in range(inputs.shape[1]) if k not in schema.linear_columns]
    targets = [moments(*target) for target in by_target(sample, schema, sample.y[:, :, 0])]
    # A constant's first moments are rounding, which standardising would blow up.
    varying = inputs[:, others].where(inputs[:, others].abs() > 1e-9 * inputs[0, others].abs(), 0)
    return Summary(
        name,
        inputs[0, schema.linear_columns],
        torch.cat([shape, varying.flatten()]),
        [response.flatten() for response, *_ in targets],
        [float(size) for _, size, _ in targets],
    )


def check_linearity(cases: Sequence[Summary], schema: Schema) -> None:
    """Refuses a target that a curved dependence on the loads explains far better than a linear one.

    Each case may have a shape of its own, so no two can be compared directly. Instead, Gaussian
    processes over the settings and the loads predict each case from all the others.
    """
    names = ", ".join(field.name for field in schema.inputs if field.role == "linear")
    loads = torch.stack([case.loads for case in cases])
    loads = loads / loads.square().mean(0).sqrt().clamp(min=1e-300)
    if torch.linalg.matrix_rank(loads, rtol=1e-4) < loads.shape[1]:
        raise ValueError(
            f"the cases do not show the effect of each of {names}: one is always zero, or follows "
            "from the others. Leave it out of linear_in (--linear-in)."
        )
    is_loaded = loads.any(1)
    loaded = [*itertools.compress(cases, is_loaded)][:MOST_CASES]
    settings = torch.stack([case.setting for case in loaded])
    for number, field in enumerate(schema.targets):
        refusal = f"{field.name!r} is not linear in {names}"
        advice = "Leave out linear_in (--linear-in), or predict what is linear, such as a tensor."
        usual = torch.tensor([case.sizes[number] for case in loaded]).median()
        for case in itertools.compress(cases, ~is_loaded):
            if case.sizes[number] > _TOLERANCE * usual:
                raise ValueError(f"{refusal}: it is not zero in {case.name}, as they are. {advice}")
        responses = torch.stack([case.responses[number] for case in loaded])
        linear, curved = _misfits(loads[is_loaded][:MOST_CASES], settings, responses, usual)
        spare = len(loaded) - loads.shape[1] - 1
        if spare > 0 and linear > max(_TOLERANCE, curved * (_BETTER + _LUCK / spare**2)):
            raise ValueError(
                f"{refusal}: a linear fit misses the cases by {linear:.0%}, and a curved one by "
                f"{curved:.0%}. {advice}"
            )


def _misfits(loads: Tensor, settings: Tensor, responses: Tensor, usual: Tensor) -> list[float]:
    """The least leave-one-out error of the linear fits, and of the curved ones."""
    # Dividing by the load lets small cases count, up to a point: their noise is not small.
    amount = loads.norm(dim=1, keepdim=True)
    unit = amount.clamp(min=0.1 * float(amount.median()))
    responses = responses / unit
    responses = responses / (usual / unit.median()).clamp(min=1e-300)
    linear = (loads / unit) @ (loads / unit).T
    curved = [linear + gaussian_kernel(loads, length) / (unit * unit.T) for length in _LENGTHS[:-1]]
    alike = [gaussian_kernel(settings, length) for length in _LENGTHS]
    return [
        min(_least_error(kernel * near, responses) for kernel in kernels for near in alike)
        for kernels in ([linear], curved)
    ]


def _least_error(kernel: Tensor, values: Tensor) -> float:
    return min(float(e.norm(dim=1).mean()) for e in leave_one_out_errors(kernel, values))
