"""The training loop, on Lightning."""

import contextlib
import itertools
import logging
import math
import statistics
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from pygno.training.data.batches import Batches
from pygno.training.data.reading import Report
from pygno.training.data.sample import Sample
from pygno.training.evaluation.errors import errors_on
from pygno.training.fit.job import Job
from pygno.training.fit.loss import training_loss
from pygno.training.fit.soap import Soap
from pygno.training.runs import Checkpoint, write_checkpoint
from pygno.training.surrogate import Surrogate

_BETAS = (0.9, 0.95)
_WARMUP = 30  # steps
_DECAY = 0.8  # the fraction of the run in which the learning rate falls to zero
_CHECKPOINTS, _LONGEST_GAP = 20, 60.0  # in a run, and the seconds between two
_OVERHEAD = 0.05  # the most of the time that validation and saving may take


class Loop(lightning.LightningModule):
    """Trains until a limit is reached, with a validation and a checkpoint from time to time.

    Lightning's own checkpoints are pickles, so they stay off. The ranks of a job share each
    step's cases, and decide by one clock.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        batches: Batches,
        held_out: list[int],
        start: Checkpoint,
        folder: Path,
        job: Job,
        report: Report,
    ) -> None:
        super().__init__()
        self.surrogate, self.batches, self.held_out = surrogate, batches, held_out
        self.progress, self.folder, self.settings = start.progress, folder, batches.settings
        self.soap = Soap(surrogate.parameters(), self.settings.learning_rate, _BETAS)
        self.job, self.report, self._optimizer_state = job, report, start.optimizer
        self._errors: list[float] = []
        self._saved_at, self._rested_at = self.progress.fraction(), 0.0

    def run(self, options: Mapping[str, Any]) -> None:
        defaults = {
            "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
            "max_epochs": 1,
            "gradient_clip_val": 1.0,
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        with _quietly():
            trainer = lightning.Trainer(**(defaults | self.job.for_lightning() | dict(options)))
            if trainer.world_size != self.job.size or trainer.accumulate_grad_batches > 1:
                raise ValueError(
                    "train uses one device for each process, and one batch for each step. For "
                    "several devices, start it with torchrun and pass distributed=True."
                )
            try:
                trainer.fit(self, DataLoader(self.batches, batch_size=None, sampler=self._steps()))
            except SystemExit:  # Lightning's answer to Ctrl-C and to SIGTERM
                raise KeyboardInterrupt from None

    def _steps(self) -> Iterator[tuple[int, float]]:
        for step in itertools.count(self.progress.step):
            yield step, self.progress.fraction(step)

    def configure_optimizers(self) -> Soap:
        self.soap.load_state_dict(self.soap.state_dict() | {"state": self._optimizer_state})
        return self.soap

    def on_train_start(self) -> None:
        self._started = monotonic() - self.progress.seconds

    def training_step(self, batch: tuple[Sample, float], _: int) -> Tensor:
        progress, (sample, part) = self.progress, batch
        rate = min(1, (progress.step + 1) / _WARMUP) * min(1, (1 - progress.fraction()) / _DECAY)
        for group in self.soap.param_groups:
            group["lr"] = rate * self.settings.learning_rate

        loss, error = training_loss(self.surrogate._network, sample)
        whole_loss, whole_error = self.job.total(part * loss.item(), part * error.item())
        if not math.isfinite(whole_loss):
            raise ValueError(
                f"the loss is not finite at step {progress.step}. Train anew with a lower "
                f"learning rate than {self.settings.learning_rate:g}."
            )
        self._errors.append(whole_error)
        self.log("training_error", self._errors[-1], batch_size=1)
        return loss * (part * self.job.size)  # Lightning takes the mean over the ranks.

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
        is_ending = self.trainer.should_stop or is_signalled
        if is_ending or (is_due and progress.seconds >= self._rested_at):
            self._checkpoint()
        self.report(progress.fraction(), progress.summary())

    def on_train_end(self) -> None:
        if self._errors:  # One of Lightning's own limits, or a callback, has ended the run.
            self._checkpoint()

    def _checkpoint(self) -> None:
        progress, began = self.progress, monotonic()
        own = map(self.batches.whole, self.held_out[self.job.rank :: self.job.size])
        errors = [e for one in own for e in errors_on(self.surrogate, one)[0] if e is not None]
        total, count = self.job.total(math.fsum(errors), len(errors))
        progress.history.append(
            {
                "step": progress.step,
                "seconds": progress.seconds,
                "training": statistics.fmean(self._errors),
                "validation": total / count if count and math.isfinite(total) else None,
            }
        )
        weights, state = self.surrogate.model.state_dict(), self.soap.state_dict()["state"]
        if self.job.rank == 0:
            write_checkpoint(self.folder, Checkpoint(progress, weights, state))
        self._errors, self._saved_at = [], progress.fraction()
        self._rested_at = progress.seconds + self.job.largest(monotonic() - began)[0] / _OVERHEAD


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
