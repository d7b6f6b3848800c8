"""Starting a run, or taking one up again."""

import contextlib
import copy
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from pygno.checks import check_choice, check_count, check_positive
from pygno.training import presets, runs
from pygno.training.calibration import calibration_of, weights_in
from pygno.training.config import Config, Settings
from pygno.training.data.case import Case
from pygno.training.data.outliers import CHOICES
from pygno.training.data.reading import Report, Request, read_study
from pygno.training.data.sampling.batches import Batches
from pygno.training.data.sampling.pools import write_pools
from pygno.training.data.splitting import split_study
from pygno.training.data.statistics import StudyStatistics
from pygno.training.data.store import Store
from pygno.training.data.study import Source, Study
from pygno.training.devices import device_of, repeating
from pygno.training.extra import require
from pygno.training.fit.arguments import checked_names, checked_settings
from pygno.training.fit.fine_tuning import check_same_task, tuned_config
from pygno.training.fit.job import Job
from pygno.training.fit.loss import Loss, Objective
from pygno.training.fit.resuming import check_same_choices, check_same_data, earlier_run, locked
from pygno.training.fit.selection import poor_fit
from pygno.training.fit.soap import OptimizerFactory
from pygno.training.fit.validation import HeldOut
from pygno.training.surrogate import Surrogate, load_model
from pygno.training.uncertainty import fit_pattern

MAX_SECONDS = 600.0
_STEP_SECONDS = 0.05  # what a step counts for, when the size of the model is chosen
_FINE_TUNING_RATE = 0.5  # of the model's usual learning rate
_PATTERN_CASES, _PATTERN_STEPS = 128, 300  # the most from which the errors' pattern is learned


def train(
    data: Source,
    out: str | os.PathLike[str],
    *,
    inputs: str | Sequence[str] = (),
    targets: str | Sequence[str],
    table: str | os.PathLike[str] | None = None,
    linear_in: str | Sequence[str] = (),
    model: str | presets.Factory | None = None,
    options: Mapping[str, Any] | None = None,
    loss: Loss | None = None,
    optimizer: OptimizerFactory | None = None,
    init: str | os.PathLike[str] | Surrogate | None = None,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    resume: bool = False,
    validation: float | Source = 0.1,
    group_by: str | None = None,
    outliers: str = "refuse",
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_points: int | None = None,
    curriculum: bool = False,
    rollout: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
    device: str | torch.device | None = None,
    deterministic: bool = False,
    compile: bool = False,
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
            loads on an elastic part. Cases that clearly contradict this are refused.
        model: ``"boundary"`` (the default), ``"multiscale"``, ``"gino"``, ``"gno"``,
            ``"transformer"``, ``"fno"``, ``"uno"`` or ``"oformer"``. Or your own, as
            ``factory(in_channels, out_channels, dim)``: a module whose ``forward(data)`` reads
            ``x``, ``pos``, ``quad_weight`` and ``batch``, and gives ``[n, out_channels]``.
        options: Arguments for its class, such as ``channels`` or ``period``, with lengths in the
            units of the data. ``frequencies`` are those of the coordinates' encoding, and
            ``thin`` is a ``fraction`` for :func:`pygno.nn.thin_sources`.
        loss: ``loss(out, truth, quad_weight, batch)``, as in :mod:`pygno.losses`. It is called for
            the targets of each location, scaled to order one, with weights that sum to one.
        optimizer: ``factory(parameters)``. Its learning rate is the peak of the schedule.
        init: A run or a surrogate to fine-tune, with the same inputs and targets.
        max_seconds: The time of training and validation, over all resumptions. The learning rate
            reaches
            zero at this limit or at ``max_steps``. With neither it is 600, or a resumed run keeps
            its own. Giving either replaces both.
        max_steps: With this limit alone a run repeats exactly: on a GPU, only if ``deterministic``.
        resume: Go on from the last checkpoint in ``out``, if there is one.
        validation: The fraction of the cases that is held out, or another folder or data set.
            These cases calibrate the standard deviations.
        group_by: A column of the table, or field data. Cases with one value are held out together.
        outliers: ``"refuse"``, ``"skip"`` or ``"keep"`` cases whose extent, inputs or targets
            stand far apart from the others', as after a diverged run or in other units.
        batch_size: The cases in a step.
        learning_rate: The peak learning rate.
        max_points: The most random points of a case's domain in one step.
        curriculum: Begin with a quarter of the points, and reach them all half-way.
        rollout: Learn to step the targets through time, and train on this many steps in a row.
            Files are then time series, and fields ``[n, times, ...]``, or ``[n]`` if constant.
        noise: Added to the first state of a rollout, in standard deviations of the targets.
        seed: The seed of the split, the first weights and the batches.
        device: ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``. By default the GPU, if there is one.
        deterministic: Use only sums of a fixed order, which on a GPU are slower.
        compile: Compile the model and the loss with ``torch.compile``. The time that this takes
            counts towards ``max_seconds``.
        trainer: Arguments for ``lightning.Trainer``, such as ``callbacks`` or ``logger``. They
            see ``training_error``, ``validation_error`` and ``validation/NAME`` for each score.
        distributed: If torchrun started this process, share each step's cases with its others.
            All must make the same call, and see the same ``out``.
        report: Is called with the fraction that is done and a message, while reading and training.

    Returns:
        The trained model, in eval mode on the CPU.
    """
    arguments = dict(locals())
    require("lightning", "safetensors")
    check_choice(outliers, CHOICES, "outliers")
    folder, (input_names, target_names) = Path(out), checked_names(inputs, targets)
    limits = (
        None if max_seconds is None else check_positive(max_seconds, "max_seconds"),
        None if max_steps is None else check_count(max_steps, "max_steps"),
    )
    job, report = Job(distributed, device_of(device)), report or (lambda *_: None)
    with locked(folder) if job.rank == 0 else contextlib.nullcontext(), repeating(deterministic):
        return _train(arguments, input_names, target_names, limits, job, report)


def _train(
    arguments: dict[str, Any],
    input_names: list[str],
    target_names: list[str],
    limits: tuple[float | None, int | None],
    job: Job,
    report: Report,
) -> Surrogate:
    folder, model, init = Path(arguments["out"]), arguments["model"], arguments["init"]
    rollout, seed = arguments["rollout"], arguments["seed"]
    stored, start = earlier_run(folder, arguments["resume"])
    if isinstance(model, torch.nn.Module):
        raise TypeError(
            "model takes a name, or a factory(in_channels, out_channels, dim) such as your class."
        )
    factory, base = model if callable(model) else None, None
    if init is not None and start is None:
        base = init if isinstance(init, Surrogate) else load_model(init, model=factory)
    earlier = stored or (base._config if base else None)
    name = presets.CUSTOM if factory else _model_name(model, earlier)
    given = checked_settings(name, input_names, arguments)
    if stored is not None:
        check_same_choices(folder, stored, name, input_names, target_names, given)
        given = dataclasses.asdict(stored.settings)
    elif base is not None:
        check_same_task(base._config, name, input_names, target_names, given)
    reads_walls = presets.reads_walls(
        name, (base._config.settings.options if base else given["options"]), factory
    )
    request = Request(
        input_names,
        target_names,
        given["linear_in"],
        copy.deepcopy(earlier.schema) if earlier else None,
        rollout or 1,
        presets.importance_power(name, reads_walls),
        given.get("max_points", 0),
        reads_walls,
        arguments["outliers"],
    )

    with torch.random.fork_rng([]), contextlib.closing(Store(folder)) as store:
        torch.default_generator.manual_seed(seed)
        kind = rollout is not None, earlier.schema.dim if earlier else None
        study = Study(arguments["data"], arguments["table"], *kind)
        apart = given["validation"]
        apart = Study(arguments["validation"], None, *kind) if apart is None else apart
        split = split_study(study, apart, given["group_by"], seed)
        with contextlib.closing(Store(folder)) as rounds:
            reading = read_study(split, request, rounds, report)
            if stored is not None:
                check_same_data(folder, stored, reading.stats)
            config = stored or _new_config(
                name, reading.stats, given, _planned_seconds(*limits), earlier
            )
            torch.default_generator.manual_seed(seed)
            surrogate = Surrogate(config, factory)
            network, objective = surrogate._predictor.network, Objective(config, arguments["loss"])
            pools = write_pools(reading, rounds, store, network, report)
            batches = Batches(store, pools, reading.training, config, job.rank, job.size)
            held_out = HeldOut(reading, rounds, store, pools, job)
            surrogate._calibration = calibration_of(network, reading, rounds, batches.spectra())

        is_new = start is None
        start = start or _first_checkpoint(surrogate, base, batches, objective)
        if any(limits):
            start.progress.max_seconds, start.progress.max_steps = limits
        with runs.reading(folder / runs.CHECKPOINT) if not is_new else contextlib.nullcontext():
            surrogate.model.load_state_dict(weights_in(start.weights))
        if not job.agrees(start.progress.step, seed, sum(config.y.mean), len(study)):
            raise ValueError(
                f"the ranks differ in their data, their seed or what they find in {folder}. "
                "Start all with one command, on a file system that they share."
            )
        loop = None
        if start.progress.fraction() < 1:
            from pygno.training.fit.loop import Loop

            optimizer = arguments["optimizer"]
            loop = Loop(
                surrogate, objective, optimizer, batches, held_out, start, folder, job, report
            )
        if job.rank == 0:
            if is_new:
                runs.write_config(folder, config)
            runs.remove_drafts(folder)
            runs.write_checkpoint(folder, start)
        if loop is not None:
            loop.run(arguments["trainer"] or {}, arguments["compile"])
        _finish(surrogate, start, batches, held_out, objective)
        if job.rank == 0:
            runs.write_checkpoint(folder, start)
            index, case = reading.example
            use = "held out" if index in reading.held_out else "trained on"
            _draw(folder, surrogate, start.progress, case, f"{Path(split.name(index)).name}, {use}")
        job.total(0)  # No rank returns before the files are there.
    if message := poor_fit(start.progress.kept_row(), config.settings.linear_in):
        warnings.warn(message, stacklevel=3)
    return surrogate


def _model_name(model: Any, earlier: Config | None) -> str:
    if model is None and earlier is not None and earlier.model == presets.CUSTOM:
        raise ValueError("that run has a model of your own. Pass its factory as model=.")
    return presets.model_name(model or (earlier.model if earlier else presets.DEFAULT))


def _planned_seconds(max_seconds: float | None, max_steps: int | None) -> float:
    limits = max_seconds, max_steps and max_steps * _STEP_SECONDS
    return min(filter(None, limits), default=MAX_SECONDS)


def _new_config(
    name: str, stats: StudyStatistics, given: dict[str, Any], seconds: float, base: Config | None
) -> Config:
    schema = base.schema if base else stats.schema
    options = (
        base.options if base else presets.choose_options(name, stats, given["options"], seconds)
    )
    recipe = presets.recipe(name, schema, options)
    if "optimizer" in given["given"]:
        recipe = recipe._replace(weight_decay=0.0)
    if base is not None:
        recipe = recipe._replace(learning_rate=_FINE_TUNING_RATE * recipe.learning_rate)
        return tuned_config(base, stats, Settings(**recipe._asdict() | given))
    config = Config(
        name,
        options,
        schema.inputs,
        schema.targets,
        stats.x,
        stats.y,
        stats.links,
        stats.domain,
        Settings(**recipe._asdict() | given),
        stats.peaks,
        stats.fingerprint,
    )
    return presets.resolved(config)


@torch.no_grad()
def _first_checkpoint(
    surrogate: Surrogate, base: Surrogate | None, batches: Batches, objective: Objective
) -> runs.Checkpoint:
    network = surrogate._predictor.network
    if base is not None:
        surrogate.model.load_state_dict(base.model.state_dict())
    if network.is_field and network.reads_walls:
        fit = surrogate.model.fit_spectra if base is None else surrogate.model.refit_spectra
        fit(batches.spectra())
    # A fault in a user's code shows before anything is written, and lazy layers take their shapes.
    surrogate.eval()
    for sample in batches.one_of_each(1):
        objective(sample, *network.beside_truth(sample))
    return runs.Checkpoint(runs.Progress(MAX_SECONDS, None), surrogate._tensors(), {})


def _finish(
    surrogate: Surrogate,
    end: runs.Checkpoint,
    batches: Batches,
    held_out: HeldOut,
    objective: Objective,
) -> None:
    """Takes the weights that are kept, and learns where their errors lie."""
    surrogate.model.load_state_dict(weights_in(end.kept_weights))
    surrogate.cpu().eval()
    surrogate.history = end.progress.history
    if len(held_out):
        network, steps = surrogate._predictor.network, end.progress.step
        # A short run is given a short fit.
        samples = batches.one_of_each(min(_PATTERN_CASES, 1 + steps // 2))
        pattern = fit_pattern(network, samples, min(_PATTERN_STEPS, steps // 2))
        errors = held_out.validate(network, objective, pattern).errors
        surrogate._calibration = surrogate._calibration._replace(errors=errors)
    end.kept_weights.update(surrogate._calibration.tensors())


def _draw(folder: Path, model: Surrogate, progress: runs.Progress, case: Case, title: str) -> None:
    from pygno.plotting.saving import save
    from pygno.training.evaluation.figures import comparison, loss_curve

    save(loss_curve(progress.history), folder / runs.LOSS_CURVE)
    save(comparison(model._predictor, case, title), folder / runs.PICTURE)
