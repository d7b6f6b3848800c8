"""The processes that train one model together."""

import atexit
import json
import os
import warnings
from typing import Any

import torch
from torch import distributed

# The number of processes that Open MPI, MPICH or srun started.
_LAUNCHERS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")


def launched() -> tuple[int, int]:
    """This process's rank among those that torchrun started, and their number."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Job:
    """All of torchrun's processes, or this one alone. Rank 0 writes the files."""

    def __init__(self, is_shared: bool | None, device: torch.device) -> None:
        self.rank, self.size = launched() if is_shared else (0, 1)
        if self.size > 1 and device.index is not None:
            raise ValueError(
                f"each rank takes a GPU of its own. Pass device=cuda, and not {device}."
            )
        self.device = device
        others = next((int(os.environ[name]) for name in _LAUNCHERS if name in os.environ), 1)
        if is_shared and others > 1 and not distributed.is_torchelastic_launched():
            raise ValueError(
                f"this is one of {others} processes, which would each train alone. Have srun or "
                "mpirun start one torchrun on each node, or ask for one task."
            )
        if is_shared is None and launched()[1] > 1:
            warnings.warn(
                "each of torchrun's processes trains a model of its own. Pass distributed=True to "
                "train one together, or False if this is meant.",
                stacklevel=3,
            )
        if self.size > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(_leave)
        # The numbers below are on the host, whatever the gradients travel by.
        self._group = distributed.new_group(backend="gloo") if self.size > 1 else None

    def total(self, *numbers: float) -> list[float]:
        return self._reduce(numbers, "SUM")

    def largest(self, *numbers: float) -> list[float]:
        return self._reduce(numbers, "MAX")

    def agrees(self, *numbers: float) -> bool:
        """Whether all ranks have these numbers. Like the others, this waits for them all."""
        return self.largest(*numbers) == [-x for x in self.largest(*(-x for x in numbers))]

    def gathered(self, value: Any) -> list[Any]:
        """Each rank's value, which must be plain data: it travels as JSON."""
        if self.size == 1:
            return [value]
        text = json.dumps(value).encode()
        padded = bytearray(text.ljust(int(self.largest(len(text))[0])))
        own = torch.frombuffer(padded, dtype=torch.uint8)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        distributed.all_gather(parts, own, self._group)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def for_lightning(self, may_skip_parameters: bool) -> dict[str, Any]:
        """The arguments of a ``Trainer`` that say where it runs."""
        from lightning.pytorch.plugins import environments

        if self.size == 1:  # Also inside a cluster's job.
            devices = [self.device.index] if self.device.type == "cuda" and self.device.index else 1
            return {
                "accelerator": self.device.type,
                "devices": devices,
                "plugins": [environments.LightningEnvironment()],
            }
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        return {
            "accelerator": self.device.type,
            "strategy": "ddp_find_unused_parameters_true" if may_skip_parameters else "ddp",
            "devices": local,
            "num_nodes": self.size // local,
            "plugins": [environments.TorchElasticEnvironment()],
            "use_distributed_sampler": False,
        }

    def _reduce(self, numbers: tuple[float, ...], op: str) -> list[float]:
        if self.size == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        distributed.all_reduce(values, getattr(distributed.ReduceOp, op), self._group)
        return values.tolist()


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
