"""The ways in which a case can be unlike all that a model was trained on."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from pygno.training.config import Config
from pygno.training.data.survey import SAME_STEP, spacing

_MARGIN = 0.02  # of the box's longest side
_MEASURE = 2.0  # the factor by which it may leave the trained range


def unfamiliar(
    config: Config,
    radius: float | None,
    pos: Tensor,
    quad_weight: Tensor,
    x: Tensor | None = None,
    time_steps: Sequence[float] = (),
) -> Iterator[str]:
    """One sentence for each. ``x`` holds what the model reads, ``[n, ..., channels]``."""
    domain, used = config.domain, quad_weight > 0
    low, high = pos[used].aminmax(dim=0)
    beyond = max(
        (pos.new_tensor(domain.low) - low).max(), (high - pos.new_tensor(domain.high)).max()
    )
    measure, (least, most) = float(quad_weight.sum()), domain.measure
    if beyond > _MARGIN * max(domain.size):
        box = _box(low.tolist(), high.tolist())
        yield (
            f"the mesh lies outside the trained domain: it spans {box}, "
            f"and the training meshes {_box(domain.low, domain.high)}."
        )
    elif not least / _MEASURE <= measure <= most * _MEASURE:
        yield (
            f"the mesh is unlike the trained domain: its measure is {measure:.3g}, and that of the "
            f"training meshes {least:.3g} to {most:.3g}. Is it in other units?"
        )

    wide = spacing(pos, quad_weight)[0]
    limit = max(radius / 2, 1.25 * domain.spacing) if radius else 2 * domain.spacing
    if wide > limit:
        yield (
            f"the mesh is too coarse for {f'the radius {radius:.3g}' if radius else 'this model'}: "
            f"its nodes are up to {wide:.3g} apart, and should be within {limit:.3g}. Refine it."
        )

    step = domain.time_step
    if step and (odd := [dt for dt in time_steps if not 1 / SAME_STEP <= dt / step <= SAME_STEP]):
        yield f"it has a time step of {odd[0]:g}, and the model's is {step:g}."
    if x is not None:
        yield from _out_of_range(config, x[used])


def _out_of_range(config: Config, x: Tensor) -> Iterator[str]:
    fields = [field for field in config.schema.reads for _ in range(field.channels)]
    for field, value, least, most in zip(
        fields, x.unbind(-1), config.x.least, config.x.most, strict=True
    ):
        margin = (most - least) / 2 + 1e-6 * max(abs(least), abs(most))
        # The model reads a logarithm that levels off below the least value.
        lowest = least / 2 if field.is_logarithmic else least - margin
        if value.min() < lowest or value.max() > most + margin:
            low, high = (f"{end:.3g}" for end in value.aminmax())
            found = f"is {low}" if low == high else f"runs from {low} to {high}"
            trained = f"{least:.3g} to {most:.3g}"
            yield f"{field.name!r} {found}, far outside the trained range of {trained}."


def _box(low: list[float], high: list[float]) -> str:
    return " x ".join(f"[{a:.6g}, {b:.6g}]" for a, b in zip(low, high, strict=True))
