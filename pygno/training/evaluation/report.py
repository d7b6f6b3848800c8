"""An evaluation as one page of HTML, which holds its pictures and runs no script."""

import base64
import io
from collections.abc import Iterator
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from pygno.files import replacing
from pygno.refinement.report import ratio
from pygno.training.data.study import Study
from pygno.training.evaluation.errors import Evaluation, opened
from pygno.training.evaluation.figures import comparison, loss_curve, parity_plots, wall_plots
from pygno.training.evaluation.scores import mean_of
from pygno.training.evaluation.tables import LEGEND, Table, score_tables, verdict
from pygno.training.surrogate import Surrogate

_WORST, _MOST_PLOTS, _DPI = 10, 12, 100
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="pygno.report 1">
<meta name="viewport" content="width=device-width">
<title>Evaluation of a surrogate</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1100px; margin: 2em auto;
       padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: 1.2em 0; font-variant-numeric: tabular-nums }
th, td { padding: .2em .9em; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left; padding-left: 0; min-width: 12em }
img { max-width: 100%; display: block }
.warning { background: #fdf0e6; border-left: 4px solid #d55e00; padding: .6em 1em }
</style>
"""


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page, so {path} must end in .html.")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written. Name a file in a directory that exists.")


def write_report(path: Path, model: Surrogate, study: Study, evaluation: Evaluation) -> None:
    page = _HEAD + "\n".join(_sections(model, study, evaluation)) + "\n</html>\n"
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", "replace")


def _sections(model: Surrogate, study: Study, evaluation: Evaluation) -> Iterator[str]:
    scores = list(evaluation.scores.values())
    summaries = [score.summary() for score in scores]
    names = study.keys if study.paths else study.names
    yield _text("h1", f"{', '.join(model.targets)} on {len(names):,} case(s)")
    inputs = f" and {', '.join(model.inputs)}" * bool(model.inputs)
    yield _text("p", f"Predicted by {type(model.model).__name__}, from the geometry{inputs}.")
    novel = sum(value > 1 for value in evaluation.novelty)
    unlike = f"{novel:,} case(s) are unlike the training cases: their novelty is above 1."
    for warning in filter(None, (verdict(summaries), unlike * bool(novel))):
        yield f'<p class="warning">{escape(warning)}</p>'
    yield _text("h2", "Scores")
    yield _text("p", LEGEND)
    yield from map(_table, score_tables(summaries))

    if numbers := sorted((s for s in scores if s.kind != "field"), key=lambda s: s.kind):
        yield _text("h2", "Numbers and peaks")
        yield _picture(parity_plots(numbers[:_MOST_PLOTS]), "Predictions against the truth")

    wholes = [score for score in scores if score.kind != "peak" and score.patch is None]
    errors = [mean_of([score.errors[k] for score in wholes]) or 0 for k in range(len(names))]
    ranked = sorted(range(len(names)), key=lambda k: -errors[k])
    yield _text("h2", "The worst cases")
    rows = [
        [names[k], *(ratio(score.errors[k]) for score in wholes), f"{evaluation.novelty[k]:.2f}"]
        for k in ranked[:_WORST]
    ]
    yield _table((["case", *(score.name for score in wholes), "novelty"], rows))

    predictor = model._predictor
    shown = {ranked[len(ranked) // 2]: "The median case"} | {ranked[0]: "The worst case"}
    for index, title in shown.items() if any(s.kind == "field" for s in scores) else ():
        yield _text("h2", f"{title}: {names[index]}")
        with opened(predictor, study, index) as case:
            if walls := wall_plots(predictor, case):
                yield _picture(walls, "The prediction and the truth along the walls")
            yield _picture(comparison(predictor, case, ""), "Truth, prediction and error")
    if model.history:
        yield _text("h2", "Training")
        yield _picture(loss_curve(model.history), "The errors in training and validation")


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(table: Table) -> str:
    header, rows = table
    lines = [
        [_text("th", cell) for cell in header],
        *([_text("td", c) for c in row] for row in rows),
    ]
    return "<table>" + "".join(f"<tr>{''.join(line)}</tr>\n" for line in lines) + "</table>"


def _picture(figure: Figure, description: str) -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI)
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
