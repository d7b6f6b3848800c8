"""The training loop, on Lightning."""

import contextlib
import itertools
import logging
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from pygno.nn.geometry import Geometry
from pygno.training.data.reading import Report
from pygno.training.data.sample import Sample
from pygno.training.data.sampling.batches import Batches
from pygno.training.evaluation.scores import finite, overall
from pygno.training.fit.job import Job
from pygno.training.fit.loss import Objective
from pygno.training.fit.selection import is_clearly_worse
from pygno.training.fit.soap import OptimizerFactory, Soap
from pygno.training.fit.validation import HeldOut
from pygno.training.presets import CUSTOM
from pygno.training.runs import Checkpoint, write_checkpoint
from pygno.training.surrogate import Surrogate

_BETAS = (0.9, 0.95)
_WARMUP = 30  # steps
_DECAY = 0.8  # the fraction of the run in which the learning rate falls to zero
_CHECKPOINTS, _LONGEST_GAP = 20, 60.0  # in a run, and the seconds between two
_LEAST_STEPS = 100  # between the checkpoints whose weights may be kept
_OVERHEAD = 0.05  # the most of the time that validation and saving may take
_NEVER = 2**62  # steps


class Loop(lightning.LightningModule):
    """Trains until a limit is reached, with a validation and a checkpoint from time to time.

    Lightning's own checkpoints are pickles, so they stay off. The ranks of a job share each
    step's cases, and decide by one clock.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        objective: Objective,
        optimizer: OptimizerFactory | None,
        batches: Batches,
        held_out: HeldOut,
        start: Checkpoint,
        folder: Path,
        job: Job,
        report: Report,
    ) -> None:
        super().__init__()
        self.surrogate, self.network = surrogate, surrogate._predictor.network
        self.objective, self.batches, self.held_out = objective, batches, held_out
        self.progress, self.folder, self.settings = start.progress, folder, batches.settings
        self.job, self.report, self.checkpoint = job, report, start
        learned = [parameter for parameter in surrogate.parameters() if parameter.requires_grad]
        self.optimizer = (
            optimizer(learned) if optimizer else Soap(learned, self.settings.learning_rate, _BETAS)
        )
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError("optimizer(parameters) must return a torch.optim.Optimizer.")
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._decayed = surrogate.model.case_weights() if self.settings.weight_decay else []
        self._errors: list[float] = []
        self._unread: tuple[int, Tensor] | None = None
        self._saved_at, self._rested_at, self._may_be_kept = self.progress.fraction(), 0.0, False

    def run(self, options: Mapping[str, Any], compile: bool) -> None:
        self._loss: Callable[..., tuple[Tensor, Tensor]] = self.loss_of
        if compile:
            # A CUDA graph serves one set of sizes, and those of a volume's graphs never repeat.
            replays = self.job.device.type == "cuda" and not self.network.reads_volume
            mode = "reduce-overhead" if replays else None
            self._loss = torch.compile(self.loss_of, mode=mode)
        defaults = {
            "max_epochs": 1,
            "gradient_clip_val": 1.0,
            "logger": False,
            "num_sanity_val_steps": 0,
            "val_check_interval": _NEVER,
            "inference_mode": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        self._is_watched = bool(options)
        defaults |= self.job.for_lightning(self.network.config.model == CUSTOM)
        self.train()
        with _quietly():
            trainer = lightning.Trainer(**(defaults | dict(options)))
            if trainer.world_size != self.job.size or trainer.accumulate_grad_batches > 1:
                raise ValueError(
                    "train uses one device for each process, and one batch for each step. For "
                    "several devices, start it with torchrun and pass distributed=True."
                )
            try:
                batches = DataLoader(
                    self.batches, None, sampler=self._steps(), collate_fn=self._prepared
                )
                trainer.fit(self, batches, range(1))  # One validation step takes all the cases.
            except SystemExit:  # Lightning's answer to Ctrl-C and to SIGTERM
                raise KeyboardInterrupt from None

    def _steps(self) -> Iterator[tuple[int, float]]:
        for step in itertools.count(self.progress.step):
            yield step, self.progress.fraction(step)

    def _prepared(self, item: Any) -> tuple[Sample, Geometry | None, float]:
        return item[0], self.network.prepare(item[0]), item[1]

    def loss_of(self, sample: Sample, geometry: Geometry | None) -> tuple[Tensor, Tensor]:
        return self.objective(sample, *self.network.beside_truth(sample, True, geometry))

    def configure_optimizers(self) -> Optimizer:
        if state := self.checkpoint.optimizer:
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        return self.optimizer

    def on_train_start(self) -> None:
        self._started = monotonic() - self.progress.seconds

    def training_step(self, batch: tuple[Sample, Geometry | None, float], _: int) -> Tensor:
        progress, (sample, geometry, part) = self.progress, batch
        self._read_loss()
        if self.device.type == "cuda":  # For dropout. The batch has seeded the CPU's generator.
            torch.cuda.default_generators[self.device.index].manual_seed(torch.initial_seed())
        rate = min(1, (progress.step + 1) / _WARMUP) * min(1, (1 - progress.fraction()) / _DECAY)
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = rate * peak

        if self._decayed:
            decay = rate * self.settings.learning_rate * self.settings.weight_decay
            with torch.no_grad():
                torch._foreach_mul_(self._decayed, 1 - decay)

        loss, error = self._loss(sample, geometry)
        self._unread = progress.step, part * torch.stack([loss.detach(), error])
        if self._is_watched:  # Logging takes a twentieth of a step.
            self._read_loss()
            self.log("training_error", self._errors[-1], batch_size=1)
        return loss * (part * self.job.size)  # Lightning takes the mean over the ranks.

    def _read_loss(self) -> None:
        """A step's one read from the device. It comes after the next batch has been drawn."""
        if self._unread is None:
            return
        (step, values), self._unread = self._unread, None
        loss, error = self.job.total(*values.tolist())
        if not math.isfinite(loss):
            raise ValueError(
                f"the loss is not finite at step {step}. Train anew with a lower "
                f"learning rate than {max(self._peak_rates):g}."
            )
        self._errors.append(error)

    def on_train_batch_end(self, *_: Any) -> None:
        progress = self.progress
        progress.step += 1
        progress.seconds, is_stopped, is_signalled = self.job.largest(
            monotonic() - self._started, self.trainer.should_stop, self.trainer.received_sigterm
        )
        self.trainer.should_stop = bool(is_stopped) or progress.fraction() == 1
        last = progress.history[-1]["seconds"] if progress.history else 0
        is_due = progress.fraction() >= self._saved_at + 1 / _CHECKPOINTS
        is_due |= progress.seconds >= last + _LONGEST_GAP
        is_due &= progress.seconds >= self._rested_at
        # A run without a time limit repeats exactly, so the clock must not choose its weights.
        may_be_kept = is_due
        if progress.max_steps and not progress.max_seconds:
            may_be_kept = progress.step % max(_LEAST_STEPS, progress.max_steps // 10) == 0
        self._may_be_kept = may_be_kept or self.trainer.should_stop
        # This is how Lightning is told when to validate, which its callbacks then hear of.
        self.trainer.val_check_batch = 1 if self._may_be_kept or is_due or is_signalled else _NEVER
        self.report(progress.fraction(), progress.summary())

    def validation_step(self, *_: Any) -> None:
        row = self._checkpoint(self._may_be_kept)
        if row["validation"] is not None:
            errors = {
                f"validation/{s['name']}": s["error"]
                for s in row["scores"]
                if s["error"] is not None
            }
            self.log_dict({"validation_error": row["validation"]} | errors, batch_size=1)
        self.report(self.progress.fraction(), self.progress.summary())

    def on_train_end(self) -> None:
        if self._errors or self._unread:  # One of Lightning's own limits has ended the run.
            self.eval()
            self._checkpoint(True)

    def _checkpoint(self, may_be_kept: bool) -> dict[str, Any]:
        """Returns its row of the history."""
        self._read_loss()
        progress, checkpoint, began = self.progress, self.checkpoint, monotonic()
        scores, losses, errors = self.held_out.validate(self.network, self.objective)
        error, baseline = map(finite, overall(scores))
        row = {
            "step": progress.step,
            "seconds": progress.seconds,
            "training": statistics.fmean(self._errors),
            "validation": error,
            "baseline": baseline,
            "scores": [score.summary() for score in scores],
        }
        progress.history.append(row)
        self.surrogate._calibration = self.surrogate._calibration._replace(errors=errors)
        checkpoint.weights = self.surrogate._tensors()
        checkpoint.optimizer = self.optimizer.state_dict()["state"]
        best = progress.best_losses
        progress.has_overfitted = bool(best) and is_clearly_worse(losses, best)
        if may_be_kept and losses and sum(losses) < (sum(best) if best else math.inf):
            progress.best_step, progress.best_losses = progress.step, losses
            checkpoint.best_weights = checkpoint.weights
        if self.job.rank == 0:
            write_checkpoint(self.folder, checkpoint)
        self._errors, self._saved_at = [], progress.fraction()
        self._rested_at = progress.seconds + self.job.largest(monotonic() - began)[0] / _OVERHEAD
        return row


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Lightning reports on the hardware and gives tips, and the library never prints."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
