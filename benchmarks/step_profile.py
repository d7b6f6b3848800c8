"""Where a training step of the default model spends its time, and how often it waits."""

import argparse
import itertools
import statistics
import tempfile
import time

import lightning
from measure import describe_machine
from torch.profiler import profile, schedule

import pygno

WARM_UP, TIMED, PROFILED = 30, 100, 10
INPUTS = {"a parameter": "aoa", "a field": "velocity"}


class Clock(lightning.Callback):
    def __init__(self, profiler: profile) -> None:
        self.profiler, self.times = profiler, []

    def on_train_batch_end(self, *_: object) -> None:
        self.times.append(time.perf_counter())
        self.profiler.step()


def report(kind: str, device: str, compile: bool) -> None:
    plan = schedule(wait=WARM_UP + TIMED, warmup=1, active=PROFILED, repeat=1)
    with tempfile.TemporaryDirectory() as run, profile(schedule=plan) as profiler:
        clock = Clock(profiler)
        pygno.training.train(
            pygno.datasets.Airfoils(20),
            run,
            inputs=INPUTS[kind],
            targets=["pressure", "wall/pressure", "CL"],
            max_steps=WARM_UP + TIMED + PROFILED + 2,
            device=device,
            compile=compile,
            trainer={"callbacks": [clock]},
        )
    times, events = clock.times[WARM_UP : WARM_UP + TIMED], profiler.key_averages()
    step = statistics.median(b - a for a, b in itertools.pairwise(times))
    launches, waits = (
        sum(event.count for event in events if word in event.key) / PROFILED
        for word in ("Launch", "Synchronize")
    )
    print(
        f"\n{kind}, {'compiled' if compile else 'eager'}: {1000 * step:.1f} ms, "
        f"{launches:.0f} launches and {waits:.1f} waits in a step"
    )
    key = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    print(events.table(key, row_limit=10, max_name_column_width=40), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    print(describe_machine(device))
    for kind, compile in [("a parameter", False), ("a field", False), ("a parameter", True)]:
        report(kind, device, compile)


if __name__ == "__main__":
    main()
