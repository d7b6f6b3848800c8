"""Scores as rows of text, for a terminal and for a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from pygno.refinement.report import ratio

Summaries = Sequence[Mapping[str, Any]]
Table = tuple[list[str], list[list[str]]]

_COLUMNS = {
    "error": ("error", ratio),
    "worst": ("worst", ratio),
    "baseline": ("baseline", ratio),
    "bias": ("bias", lambda value: ("+" if value > 0 else "-") + ratio(abs(value))),
    "too_low": ("too low", "{:.0%}".format),
    "mean_absolute_error": ("MAE", "{:.3g}".format),
    "r2": ("R²", "{:.4g}".format),
    "rank_correlation": ("rank", "{:.3f}".format),
    "within_two": ("in 2σ", "{:.0%}".format),
}
_SHOWN = {
    "field": ["error", "worst", "baseline", "within_two"],
    "peak": ["error", "worst", "baseline", "bias", "too_low", "rank_correlation"],
    "number": ["error", "baseline", "mean_absolute_error", "r2", "rank_correlation", "within_two"],
}
LEGEND = (
    "The error of a field or a number is relative to its standard deviation, with all nodes or "
    "cells counted alike. The baseline answers with the mean of the training cases, or keeps the "
    "first state of a time series."
)


def score_tables(summaries: Summaries) -> list[Table]:
    """The header and the rows of a table for the fields, the peaks and the numbers."""
    tables = []
    for kind, keys in _SHOWN.items():
        if own := [summary for summary in summaries if summary["kind"] == kind]:
            keys = [key for key in keys if any(s.get(key) is not None for s in own)]
            rows = [
                [s["name"], *("-" if s.get(k) is None else _COLUMNS[k][1](s[k]) for k in keys)]
                for s in own
            ]
            tables.append(([kind, *(_COLUMNS[key][0] for key in keys)], rows))
    return tables


def verdict(summaries: Summaries) -> str | None:
    """Names what the model predicts no better than the baseline does."""
    trivial = [
        f"{s['name']} ({ratio(s['error'])} against {ratio(s['baseline'])})"
        for s in summaries
        if s["is_trivial"]
    ]
    return (
        f"The model is no better than a trivial baseline for {', '.join(trivial)}."
        if trivial
        else None
    )
