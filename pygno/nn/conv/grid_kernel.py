"""Where the taps of one of torch's convolutions lie in space."""

from typing import Any

from torch import nn

from pygno.checks import check_positive, per_axis
from pygno.ops.graph.geometry import Period, check_period
from pygno.ops.integral.bases import Hats

Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d


def hats_of(conv: Conv, spacing: Any, period: Period) -> Hats:
    """The basis that interpolates the kernel, if the convolution has a continuous meaning."""
    if not isinstance(conv, Conv):
        raise TypeError(
            f"conv must be a torch.nn.Conv1d, Conv2d or Conv3d, not {type(conv).__name__}. "
            "Convert a network one convolution at a time."
        )
    if nn.parameter.is_lazy(conv.weight) or conv.weight.is_complex():
        raise ValueError(
            "conv must have real weights. Run a lazy one first, and convert the real and "
            "imaginary parts of a complex one apart."
        )
    dim = len(conv.kernel_size)
    steps = tuple(check_positive(step, "spacing") for step in per_axis(spacing, dim, "spacing"))
    spans = [(size - 1) * gap for size, gap in zip(conv.kernel_size, conv.dilation, strict=True)]
    _check_padding(conv, spans, check_period(period, dim, None) or [0.0] * dim)
    # Where the span is odd, the query is at the node before its middle, as with padding="same".
    taps = tuple(
        tuple(range(-(span // 2), span - span // 2 + 1, gap))
        for span, gap in zip(spans, conv.dilation, strict=True)
    )
    return Hats(taps, steps)


def _check_padding(conv: Conv, spans: list[int], periods: list[float]) -> None:
    named: dict[Any, Any] = {"same": spans, "valid": [0] * len(spans)}
    mode, padding = conv.padding_mode, named.get(conv.padding, conv.padding)
    for axis, period in enumerate(periods):
        if not padding[axis]:
            continue
        if mode not in ("zeros", "circular"):
            raise ValueError(
                f"conv has padding_mode={mode!r}, which has no meaning on a general domain. "
                "Set it to 'zeros', and add the points beyond the boundary to pos yourself."
            )
        if mode == "circular" and not period:
            raise ValueError(
                f"conv wraps around on axis {axis}, so period must give its length there: "
                "the number of grid points times the spacing."
            )
        if mode == "zeros" and period:
            raise ValueError(
                f"conv pads axis {axis} with zeros, but period wraps it around. "
                "Leave out period, or set conv.padding_mode to 'circular'."
            )
