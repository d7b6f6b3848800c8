"""Starting a run, or taking one up again."""

import contextlib
import dataclasses
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from pygno.nn.layer import check_positive
from pygno.training import presets, runs
from pygno.training.config import Config, Settings
from pygno.training.data.batches import Batches
from pygno.training.data.case import Case
from pygno.training.data.pools import write_pools
from pygno.training.data.reading import Report, Request, read_study
from pygno.training.data.store import Store
from pygno.training.data.study import Source, Study
from pygno.training.data.survey import Survey
from pygno.training.extra import require
from pygno.training.fit.job import Job
from pygno.training.fit.resuming import check_same_choices, check_same_data, earlier_run
from pygno.training.fit.selection import poor_fit
from pygno.training.surrogate import Surrogate
from pygno.transforms.attributes import names_of
from pygno.transforms.transform import check_count, plain

MAX_SECONDS = 600.0
_STEP_SECONDS = 0.05  # what a step counts for, when the size of the model is chosen


def train(
    data: Source,
    out: str | os.PathLike[str],
    *,
    inputs: str | Sequence[str] = (),
    targets: str | Sequence[str],
    table: str | os.PathLike[str] | None = None,
    linear_in: str | Sequence[str] = (),
    model: str | None = None,
    options: Mapping[str, Any] | None = None,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    resume: bool = False,
    validation: float = 0.1,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_points: int | None = None,
    curriculum: bool = False,
    rollout: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
    trainer: Mapping[str, Any] | None = None,
    distributed: bool | None = None,
    report: Report | None = None,
) -> Surrogate:
    """Trains a surrogate on solved cases, and stores it for :func:`pygno.load_model`.

    Every case is checked first. The model's lengths and the standardisation come from the data,
    and the default model's width from the limit and the number of cases.
    What is left at None suits the model and the inputs, or in a resumed run stays as it was.

    Args:
        data: A folder of mesh files or solver's case directories, or a data set. The cases may
            differ in every way but their fields and their dimension.
        out: The folder of the run.
        inputs: The names of point fields, cell fields, groups, ``PATCH/FIELD``, columns of the
            table or field data. ``"boundary_distance"``, ``"boundary_mask"`` and ``"normal"`` are
            computed if the cases lack them. The coordinates are always an input.
        targets: The names of what to predict, of the same kinds.
        table: A CSV file with a row for each case. By default the folder's ``cases.csv``.
        linear_in: Parameters among the inputs in which all targets are exactly linear, such as the
            loads on an elastic part. Data that contradicts this is refused.
        model: ``"boundary"`` (the default), ``"multiscale"``, ``"gino"``, ``"gno"``,
            ``"transformer"``, ``"fno"``, ``"uno"`` or ``"oformer"``.
        options: Arguments for its class, such as ``channels`` or ``period``, with lengths in the
            units of the data. ``frequencies`` are those of the coordinates' encoding, and
            ``thin`` is a ``fraction`` for :func:`pygno.nn.thin_sources`.
        max_seconds: Of training and validation, over all resumptions. The learning rate reaches
            zero at this limit or at ``max_steps``. With neither it is 600, or a resumed run keeps
            its own. Giving either replaces both.
        max_steps: With this limit alone, a run can be repeated exactly.
        resume: Go on from the last checkpoint in ``out``, if there is one.
        validation: The fraction of the cases that is held out.
        batch_size: The cases in a step.
        learning_rate: The peak learning rate.
        max_points: The most random points of a case's domain in one step.
        curriculum: Begin with a quarter of the points, and reach them all half-way.
        rollout: Learn to step the targets through time, and train on this many steps in a row.
            Files are then time series, and fields ``[n, times, ...]``, or ``[n]`` if constant.
        noise: Added to the first state of a rollout, in standard deviations of the targets.
        seed: Of the split, the first weights and the batches.
        trainer: Arguments for ``lightning.Trainer``, such as ``callbacks`` or ``logger``.
        distributed: If torchrun started this process, share each step's cases with its others.
            All must make the same call, and see the same ``out``.
        report: Is called with the fraction that is done and a message, while reading and training.

    Returns:
        The trained model, in eval mode on the CPU.
    """
    require("lightning", "safetensors")
    folder, (input_names, target_names) = Path(out), _names(inputs, targets)
    limits = (
        None if max_seconds is None else check_positive(max_seconds, "max_seconds"),
        None if max_steps is None else check_count(max_steps, "max_steps"),
    )
    job, report = Job(distributed), report or (lambda *_: None)
    stored, start = earlier_run(folder, resume)
    name = presets.model_name(model or (stored.model if stored else presets.DEFAULT))
    given: dict[str, Any] = {
        "options": _plain_options(name, options or {}),
        "linear_in": _linear_names(linear_in, input_names, rollout),
        "validation": _fraction(validation, "validation"),
        "curriculum": bool(curriculum),
        "rollout": None if rollout is None else check_count(rollout, "rollout"),
        "noise": _fraction(noise, "noise"),
        "seed": check_count(seed, "seed", 0),
    }
    for key, value, check in (
        ("batch_size", batch_size, check_count),
        ("learning_rate", learning_rate, check_positive),
        ("max_points", max_points, check_count),
    ):
        given |= {} if value is None else {key: check(value, key)}
    if noise and rollout is None:
        raise ValueError("noise perturbs the first state of a rollout, so it needs rollout.")
    if stored is not None:
        check_same_choices(folder, stored, name, input_names, target_names, given)
        given = dataclasses.asdict(stored.settings)
    request = Request(
        input_names,
        target_names,
        given["linear_in"],
        stored.schema if stored else None,
        rollout or 1,
        presets.importance_power(name),
        given.get("max_points", 0),
        presets.reads_walls(name, given["options"]),
        given["validation"],
        given["seed"],
    )

    with torch.random.fork_rng([]), contextlib.closing(Store(folder)) as store:
        torch.default_generator.manual_seed(request.seed)
        study = Study(data, table, rollout is not None, stored.schema.dim if stored else None)
        with contextlib.closing(Store(folder)) as rounds:
            reading = read_study(study, request, rounds, report)
            if stored is not None:
                check_same_data(folder, stored, reading.survey)
            config = stored or _new_config(name, reading.survey, given, _planned_seconds(*limits))
            torch.default_generator.manual_seed(request.seed)
            surrogate = Surrogate(config)
            pools = write_pools(reading, rounds, store, surrogate._network, report)
        batches = Batches(store, pools, reading.training, config, job.rank, job.size)

        is_new = start is None
        if start is None:
            if surrogate._network.reads_walls:
                surrogate.model.fit_spectra(batches.spectra())
            start = runs.Checkpoint(
                runs.Progress(MAX_SECONDS, None), surrogate.model.state_dict(), {}
            )
        if any(limits):
            start.progress.max_seconds, start.progress.max_steps = limits
        surrogate.model.load_state_dict(start.weights)
        if not job.agrees(start.progress.step, request.seed, sum(config.y.mean), len(study)):
            raise ValueError(
                f"the ranks differ in their data, their seed or what they find in {folder}. "
                "Start all with one command, on a file system that they share."
            )
        if job.rank == 0:
            if is_new:
                runs.write_config(folder, config)
            runs.remove_drafts(folder)
            runs.write_checkpoint(folder, start)
        if start.progress.fraction() < 1:
            from pygno.training.fit.loop import Loop

            Loop(surrogate, batches, reading.held_out, start, folder, job, report).run(
                trainer or {}
            )
        surrogate.model.load_state_dict(start.kept_weights)
        surrogate.cpu().eval()
        if job.rank == 0:
            index, case = reading.example
            use = "held out" if index in reading.held_out else "trained on"
            _draw(
                folder, surrogate, start.progress, case, f"{Path(study.names[index]).name}, {use}"
            )
        job.total(0)  # No rank returns before the files are there.
    if message := poor_fit(start.progress.kept_row(), config.settings.linear_in):
        warnings.warn(message, stacklevel=2)
    return surrogate


def _names(
    inputs: str | Sequence[str], targets: str | Sequence[str]
) -> tuple[list[str], list[str]]:
    given = [name for name in names_of(inputs, "inputs") if name != "pos"]
    wanted = names_of(targets, "targets")
    if not wanted:
        raise ValueError("targets must name a field.")
    if twice := [name for name in given + wanted if (given + wanted).count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is named twice among the inputs and targets.")
    return given, wanted


def _linear_names(names: str | Sequence[str], inputs: list[str], rollout: int | None) -> list[str]:
    chosen = names_of(names, "linear_in")
    if unknown := [name for name in chosen if name not in inputs]:
        raise ValueError(f"linear_in names {unknown[0]!r}, which is not among the inputs {inputs}.")
    if chosen and rollout is not None:
        raise ValueError("a step in time also depends on the state, so rollout takes no linear_in.")
    return [name for name in inputs if name in chosen]


def _fraction(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and less than 1, not {value!r}.")
    return float(value)


def _plain_options(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    presets.check_options(model, options)
    try:
        return json.loads(json.dumps({k: plain(v) for k, v in options.items()}, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError(
            f"options are stored as JSON, so they must be numbers, names or lists, not {options}."
        ) from None


def _planned_seconds(max_seconds: float | None, max_steps: int | None) -> float:
    limits = max_seconds, max_steps and max_steps * _STEP_SECONDS
    return min(filter(None, limits), default=MAX_SECONDS)


def _new_config(name: str, survey: Survey, given: dict[str, Any], seconds: float) -> Config:
    schema, options = survey.schema, presets.choose_options(name, survey, given["options"], seconds)
    settings = Settings(**presets.recipe(name, schema, options)._asdict() | given)
    fields = schema.inputs, schema.targets
    return presets.resolved(
        Config(name, options, *fields, survey.x, survey.y, survey.links, survey.domain, settings)
    )


def _draw(folder: Path, model: Surrogate, progress: runs.Progress, case: Case, title: str) -> None:
    from pygno.plotting.saving import save
    from pygno.training.evaluation.figures import comparison, loss_curve

    save(loss_curve(progress.history), folder / runs.LOSS_CURVE)
    save(comparison(model, case, title), folder / runs.PICTURE)
