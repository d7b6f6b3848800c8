"""Starting a run, or taking one up again."""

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
from pygno.training import runs
from pygno.training.batches import Batches, split
from pygno.training.config import Config, Settings
from pygno.training.examples import Examples, Samples, Source
from pygno.training.extra import require
from pygno.training.job import Job
from pygno.training.presets import check_options, choose_options, model_name, resolved
from pygno.training.surrogate import Surrogate
from pygno.training.survey import survey
from pygno.transforms.attributes import names_of
from pygno.transforms.transform import check_count, plain

MAX_SECONDS = 600.0


def train(
    data: Source,
    out: str | os.PathLike[str],
    *,
    inputs: str | Sequence[str] = (),
    targets: str | Sequence[str],
    model: str = "multiscale",
    options: Mapping[str, Any] | None = None,
    max_seconds: float | None = None,
    max_steps: int | None = None,
    resume: bool = False,
    validation: float = 0.1,
    batch_size: int = 6,
    learning_rate: float = 0.025,
    max_points: int = 4096,
    curriculum: bool = False,
    rollout: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
    trainer: Mapping[str, Any] | None = None,
    distributed: bool | None = None,
) -> Surrogate:
    """Trains a surrogate on solved samples, and stores it for :func:`pygno.load_model`.

    Every sample is checked first. The model's lengths and the standardisation come from the data.

    Args:
        data: A folder of mesh files, or a data set. The samples may differ in every way but their
            fields and their number of coordinates.
        out: The folder of the run.
        inputs: The names of point fields, cell fields or groups. ``"boundary_distance"``,
            ``"boundary_mask"`` and ``"normal"`` are computed if the samples lack them. The
            coordinates are always an input.
        targets: The names of the fields to predict.
        model: ``"multiscale"``, ``"gino"``, ``"gno"``, ``"transformer"``, ``"fno"``, ``"uno"`` or
            ``"oformer"``.
        options: Arguments for its class, such as ``channels`` or ``period``, with lengths in the
            units of the data. ``frequencies`` are those of the coordinates' encoding, and
            ``thin`` is a ``fraction`` for :func:`pygno.nn.thin_sources`.
        max_seconds: Of training and validation, over all resumptions. The learning rate reaches
            zero at this limit or at ``max_steps``. With neither it is 600, or a resumed run keeps
            its own. Giving either replaces both.
        max_steps: With this limit alone, a run can be repeated exactly.
        resume: Go on from the last checkpoint in ``out``, if there is one.
        validation: The share of the samples that is held out.
        batch_size: The samples in a step.
        learning_rate: The highest.
        max_points: A larger sample is thinned to this many random points in each step.
        curriculum: Begin with a quarter of the points, and reach them all half-way.
        rollout: Learn to step the targets through time, and train on this many steps in a row.
            Files are then time series, and fields ``[n, times, ...]``, or ``[n]`` if constant.
        noise: Added to the first state of a rollout, in standard deviations of the targets.
        seed: Of the split, the first weights and the batches.
        trainer: Arguments for ``lightning.Trainer``, such as ``callbacks`` or ``logger``.
        distributed: If torchrun started this process, share each step's samples with its others.
            All must make the same call, and see the same ``out``.

    Returns:
        The trained model, in eval mode on the CPU.
    """
    require("lightning", "safetensors")
    folder, name = Path(out), model_name(model)
    input_names, target_names = _names(inputs, targets)
    limits = (
        None if max_seconds is None else check_positive(max_seconds, "max_seconds"),
        None if max_steps is None else check_count(max_steps, "max_steps"),
    )
    settings = Settings(
        _plain_options(name, options or {}),
        _share(validation, "validation"),
        check_count(batch_size, "batch_size"),
        check_positive(learning_rate, "learning_rate"),
        check_count(max_points, "max_points"),
        bool(curriculum),
        None if rollout is None else check_count(rollout, "rollout"),
        _share(noise, "noise"),
        check_count(seed, "seed", 0),
    )
    if noise and rollout is None:
        raise ValueError("noise perturbs the first state of a rollout, so it needs rollout.")
    job = Job(distributed)
    stored, start = _earlier_run(folder, resume)

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(settings.seed)
        samples = Samples(data, rollout is not None)
        examples = Examples(samples, *samples.describe(input_names, target_names), rollout or 1)
        members, held_out = split(len(examples), settings.validation, settings.seed)
        found = survey(examples, members)
        chosen = choose_options(name, found, settings.options)
        config = Config(
            name,
            chosen,
            examples.inputs,
            examples.targets,
            found.x,
            found.y,
            found.domain,
            settings,
        )
        if stored is not None:
            _check_same(folder, stored, config)
        config = stored or resolved(config)
        torch.default_generator.manual_seed(settings.seed)
        surrogate = Surrogate(config)

        is_new = start is None
        start = start or runs.Checkpoint(
            runs.Progress(MAX_SECONDS, None), surrogate.model.state_dict(), {}
        )
        if any(limits):
            start.progress.max_seconds, start.progress.max_steps = limits
        surrogate.model.load_state_dict(start.weights)
        if not job.agrees(start.progress.step, settings.seed, sum(examples.nodes.values())):
            raise ValueError(
                f"the ranks differ in their data, their seed or what they find in {folder}. "
                "Start all with one command, on a file system that they share."
            )
        if job.rank == 0:
            if is_new:
                runs.write_config(folder, config)
            runs.remove_drafts(folder)
            runs.write_checkpoint(folder, start)
        if start.progress.share() < 1:
            from pygno.training.loop import Loop

            batches = Batches(examples, members, found.nodes, config)
            Loop(surrogate, batches, held_out, start, folder, job).run(trainer or {})
        surrogate.cpu().eval()
        if job.rank == 0:
            _draw(folder, surrogate, start.progress, examples, held_out)
        job.total(0)  # No rank returns before the files are there.
    last = start.progress.history[-1] if start.progress.history else {}
    if (error := last.get("validation") or last.get("training", 0)) > 1:
        warnings.warn(
            f"the model is {error:,.0%} off, which is worse than answering zero. Train for longer, "
            "or with a lower learning rate.",
            stacklevel=2,
        )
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


def _share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and less than 1, not {value!r}.")
    return float(value)


def _plain_options(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    check_options(model, options)
    try:
        return json.loads(json.dumps({k: plain(v) for k, v in options.items()}, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError(
            f"options are stored as JSON, so they must be numbers, names or lists, not {options}."
        ) from None


def _earlier_run(folder: Path, resume: bool) -> tuple[Config | None, runs.Checkpoint | None]:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder for the run.")
    if not runs.is_used(folder):
        return None, None
    if not resume:
        raise ValueError(
            f"{folder} holds a run already. Resume it (--resume), or name another folder."
        )
    return runs.read_config(folder), runs.read_checkpoint(folder)


def _check_same(folder: Path, stored: Config, config: Config) -> None:
    def choices(config: Config) -> dict[str, Any]:
        names = {key: [f.name for f in getattr(config, key)] for key in ("inputs", "targets")}
        return {"model": config.model} | names | dataclasses.asdict(config.settings)

    def numbers(config: Config) -> torch.Tensor:
        rows = config.x.mean, config.x.std, config.y.mean, config.y.std, config.domain.measure
        return torch.tensor([number for row in rows for number in row], dtype=torch.float64)

    for (key, old), new in zip(choices(stored).items(), choices(config).values(), strict=True):
        if old != new:
            raise ValueError(
                f"{folder} was begun with {key}={old!r}, not {new!r}. Resume it with that."
            )
    old, new = numbers(stored), numbers(config)
    if old.shape != new.shape or not torch.allclose(
        old, new, rtol=1e-6, atol=1e-12 * float(old.abs().max())
    ):
        raise ValueError(
            f"{folder} was begun on other data. Resume it on those, or name another folder."
        )


def _draw(
    folder: Path, model: Surrogate, progress: runs.Progress, examples: Examples, held_out: list[int]
) -> None:
    from pygno.plotting.saving import save
    from pygno.training.figures import comparison, loss_curve

    index = held_out[0] if held_out else 0
    title = f"{Path(examples.names[index]).name}, {'held out' if held_out else 'trained on'}"
    save(loss_curve(progress.history), folder / runs.LOSS_CURVE)
    save(comparison(model, examples[index], title), folder / runs.PICTURE)
