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
from pygno.training.evaluation.errors import errors_of
from pygno.training.fit.job import Job
from pygno.training.fit.loss import training_loss
from pygno.training.fit.selection import is_clearly_worse
from pygno.training.fit.soap import Soap
from pygno.training.runs import Checkpoint, write_checkpoint
from pygno.training.surrogate import Surrogate

_BETAS = (0.9, 0.95)
_WARMUP = 30  # steps
_DECAY = 0.8  # the fraction of the run in which the learning rate falls to zero
_CHECKPOINTS, _LONGEST_GAP = 20, 60.0  # in a run, and the seconds between two
_LEAST_STEPS = 100  # between the checkpoints whose weights may be kept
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
        self.job, self.report, self.checkpoint = job, report, start
        self._decayed = surrogate.model.case_weights() if self.settings.weight_decay else []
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
        self._is_watched = bool(options)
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
        self.soap.load_state_dict(self.soap.state_dict() | {"state": self.checkpoint.optimizer})
        return self.soap

    def on_train_start(self) -> None:
        self._started = monotonic() - self.progress.seconds

    def training_step(self, batch: tuple[Sample, float], _: int) -> Tensor:
        progress, (sample, part) = self.progress, batch
        rate = min(1, (progress.step + 1) / _WARMUP) * min(1, (1 - progress.fraction()) / _DECAY)
        for group in self.soap.param_groups:
            group["lr"] = rate * self.settings.learning_rate

        if self._decayed:
            decay = rate * self.settings.learning_rate * self.settings.weight_decay
            with torch.no_grad():
                torch._foreach_mul_(self._decayed, 1 - decay)

        network = self.surrogate._network
        out, truth = network.beside_truth(sample, is_training=True)
        losses, error = training_loss(network.config, sample, out, truth)
        loss = losses.mean()
        whole_loss, whole_error = self.job.total(part * loss.item(), part * error.item())
        if not math.isfinite(whole_loss):
            raise ValueError(
                f"the loss is not finite at step {progress.step}. Train anew with a lower "
                f"learning rate than {self.settings.learning_rate:g}."
            )
        self._errors.append(whole_error)
        if self._is_watched:  # Logging takes a twentieth of a step.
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
        is_due &= progress.seconds >= self._rested_at
        # A run without a time limit repeats exactly, so the clock must not choose its weights.
        may_be_kept = is_due
        if progress.max_steps and not progress.max_seconds:
            may_be_kept = progress.step % max(_LEAST_STEPS, progress.max_steps // 10) == 0
        may_be_kept |= self.trainer.should_stop
        if may_be_kept or is_due or is_signalled:
            self._checkpoint(may_be_kept)
        self.report(progress.fraction(), progress.summary())

    def on_train_end(self) -> None:
        if self._errors:  # One of Lightning's own limits, or a callback, has ended the run.
            self._checkpoint(True)

    def _checkpoint(self, may_be_kept: bool) -> None:
        progress, began = self.progress, monotonic()
        error, losses = self._validate()
        progress.history.append(
            {
                "step": progress.step,
                "seconds": progress.seconds,
                "training": statistics.fmean(self._errors),
                "validation": error,
            }
        )
        weights = {k: v.clone() for k, v in self.surrogate.model.state_dict().items()}
        best = progress.best_losses
        progress.has_overfitted = bool(best) and is_clearly_worse(losses, best)
        if may_be_kept and losses and sum(losses) < (sum(best) if best else math.inf):
            progress.best_step, progress.best_losses = progress.step, losses
            self.checkpoint.best_weights = weights
        self.checkpoint.weights, self.checkpoint.optimizer = (
            weights,
            self.soap.state_dict()["state"],
        )
        if self.job.rank == 0:
            write_checkpoint(self.folder, self.checkpoint)
        self._errors, self._saved_at = [], progress.fraction()
        self._rested_at = progress.seconds + self.job.largest(monotonic() - began)[0] / _OVERHEAD

    @torch.no_grad()
    def _validate(self) -> tuple[float | None, list[float]]:
        """The mean relative error on the held-out cases, and the loss of each."""
        errors, losses = [], [0.0] * len(self.held_out)
        for k in range(self.job.rank, len(self.held_out), self.job.size):
            sample = self.batches.whole(self.held_out[k]).to(next(self.parameters()).device)
            network = self.surrogate._network
            out, truth = network.beside_truth(sample)
            errors += [e for e in errors_of(network.config, sample, out, truth)[0] if e is not None]
            losses[k] = training_loss(network.config, sample, out, truth)[0].item()
        total, count, *losses = self.job.total(math.fsum(errors), len(errors), *losses)
        return total / count if count and math.isfinite(total) else None, losses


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
