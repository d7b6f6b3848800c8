"""Run by torchrun with a folder and the names of runs. The one called "killed" loses rank 1."""

import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

from lightning.pytorch.callbacks import LambdaCallback
from safetensors.torch import save_file
from torch import nn
from training.problems import averaging, train

from pygno.training.fit import loop

SAMPLES = [averaging(seed, 3 + 2 * (seed % 4)) for seed in range(12)]
BATCH_SIZES = {"five": 5, "two": 2, "killed": 5, "resumed": 5, "own": 4}


class Pointwise(nn.Module):
    def __init__(self, in_channels, out_channels, dim):
        super().__init__()
        self.used, self.unused = nn.Linear(in_channels, out_channels), nn.Linear(2, 2)

    def forward(self, data):
        return self.used(data.x)


MODELS = {"own": Pointwise}


def run(folder, name):
    def record(trainer, module):
        if module.progress.step == 0 and trainer.global_rank == trainer.world_size - 1:
            grads = {
                k: p.grad.contiguous()
                for k, p in module.surrogate.named_parameters()
                if p.grad is not None
            }
            save_file(grads, folder / f"{name}.safetensors")
        if name == "killed" and module.progress.step == 7 and trainer.global_rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    with patch.multiple(loop, _CHECKPOINTS=2.3, _OVERHEAD=1e9):
        train(
            SAMPLES,
            folder / name.replace("resumed", "killed"),
            batch_size=BATCH_SIZES[name],
            **{"model": MODELS[name], "options": None} if name in MODELS else {},
            max_steps=10,
            max_points=60,
            validation=0.25,
            resume=True,
            distributed=True,
            trainer={"callbacks": [LambdaCallback(on_after_backward=record)], "accelerator": "cpu"},
        )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        run(Path(sys.argv[1]), name)
