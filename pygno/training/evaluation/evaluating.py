"""Scores a surrogate on solved cases."""

import os
import warnings
from pathlib import Path

import torch

from pygno.training.data.sample import regions_of
from pygno.training.data.study import Source, Study, raise_faults
from pygno.training.evaluation.errors import Evaluation, l2_errors, opened
from pygno.training.evaluation.scores import entries_of, scores_of
from pygno.training.surrogate import Surrogate


@torch.no_grad()
def evaluate(
    model: Surrogate,
    data: Source,
    *,
    table: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """The errors of a trained model on a folder of solved cases, or on a data set.

    A time series is run from its first state to its end, and its norms are over space and time.
    There is one warning if cases are unlike the training data.

    Args:
        model: From :func:`train` or :func:`pygno.load_model`.
        data, table: As in :func:`train`.
        report: An HTML file to write, with the scores and their pictures. It needs no other file.
    """
    if not isinstance(model, Surrogate):
        raise TypeError(
            f"model must come from train or load_model, not be a {type(model).__name__}."
        )
    if report is not None:
        from pygno.training.evaluation.report import check_report_path, write_report

        check_report_path(Path(report))
    predictor = model._predictor
    study = Study(data, table, predictor.schema.is_series, model.dim)
    norms, entries, novelties, unlike, faults = [], [], [], [], []
    for index, name in enumerate(study.names):
        try:
            with opened(predictor, study, index) as case:
                sample = predictor.solved(case)
                novelty, messages = predictor.assess(case, None, sample)
                out, truth = predictor.network.beside_truth(sample)
                std, regions = (
                    predictor.deviation(sample, out, novelty),
                    regions_of(case, predictor.schema),
                )
        except ValueError as error:
            faults.append(str(error))
            continue
        norms.append(l2_errors(predictor.config, sample, out, truth))
        entries.append(entries_of(predictor.config, sample, regions, out, truth, std))
        novelties.append(novelty)
        unlike += [f"{name}: {' '.join(messages)}"] * bool(messages)
    raise_faults(faults, len(study))
    if unlike:
        others = f" {len(unlike) - 1:,} more case(s) are unlike the training data."
        warnings.warn(unlike[0] + others * (len(unlike) > 1), stacklevel=3)
    plain, centered = (
        {target: [row[k][kind] for row in norms] for k, target in enumerate(model.targets)}
        for kind in (0, 1)
    )
    scores = {score.name: score for score in scores_of(entries)}
    evaluation = Evaluation(study.names, plain, centered, scores, novelties)
    if report is not None:
        write_report(Path(report), model, study, evaluation)
    return evaluation
