"""Refusing what cannot fit, before the system kills the process for it."""

import psutil


def free_memory() -> int:
    """In bytes."""
    return psutil.virtual_memory().available


def check_fits(size: float, what: str, advice: str) -> None:
    """``size`` is in bytes, and ``what`` is the subject of the message."""
    if size > (free := free_memory()):
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {advice}"
        )
