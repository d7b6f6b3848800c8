# mypy: ignore-errors
"""Device functions that the Triton kernels share."""

import triton
import triton.language as tl


@triton.jit
def product(a: tl.tensor, b: tl.tensor, precision: tl.constexpr) -> tl.tensor:
    """``a @ b`` on tensor cores, summed in float32."""
    if precision == "float16":
        out = tl.dot(a.to(tl.float16), b.to(tl.float16))
    elif precision == "bfloat16":
        out = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))
    elif precision == "tf32":
        out = tl.dot(a, b, input_precision="tf32")
    else:  # Triton's own tf32x3 spends as many instructions on infinities as on the split.
        a_high, b_high = _rounded_to_tf32(a), _rounded_to_tf32(b)
        out = tl.dot(a - a_high, b_high, input_precision="tf32")
        out = tl.dot(a_high, b - b_high, out, input_precision="tf32")
        out = tl.dot(a_high, b_high, out, input_precision="tf32")
    return out


@triton.jit
def _rounded_to_tf32(x: tl.tensor) -> tl.tensor:
    return ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)


@triton.jit
def gelu(z: tl.tensor) -> tuple:
    """The value and the slope, which share one exponential (Abramowitz and Stegun, 26.2.17).

    The normal distribution is right to 1e-7, as float32 would give it.
    """
    density = 0.3989422804014327 * tl.exp2(-0.7213475204444817 * z * z)
    t = 1 + 0.2316419 * tl.abs(z)
    t = tl.rsqrt(t * t)  # One instruction, where a division takes several.
    series = 0.319381530 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = density * t * series
    cdf = tl.where(z > 0, 1 - tail, tail)
    return z * cdf, cdf + z * density


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def add_to(address: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.atomic_add(address, values, mask=mask, sem="relaxed")
