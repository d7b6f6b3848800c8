import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]


def torchrun(processes, *command, folder=None):
    """On the loopback interface, with a port of its own."""
    options = ["--nproc-per-node", processes, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    options += ["--local-addr=127.0.0.1"]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *map(str, [*options, *command])],
        env=os.environ | {"PYTHONPATH": str(TESTS), "GLOO_SOCKET_IFNAME": loopback},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
