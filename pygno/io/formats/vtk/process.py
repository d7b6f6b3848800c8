"""Asks the worker process for a file, and turns its complaints and crashes into errors."""

import atexit
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from pygno.io.companions import companions
from pygno.io.contents import Unreadable
from pygno.memory import free_memory

# What any file may take, and how that grows with its size. VTK is a hundred times as fast.
_SECONDS, _BYTES, _BYTES_A_SECOND = 5, 2**30, 50_000
_MESSAGE = re.compile(r"(?m)(?:\b(?:ERR|WARN)\|\s*(?:\w+ \(\w+\): )?|^(?=\w+Error: ))(.*)")
# VTK carries on after a fault with whatever it has, and often only warns. These lose nothing,
# but for the boundary conditions of CGNS, which its module notes.
_HARMLESS = re.compile(
    r"Could not (locate|find) key|older reader version|higher than this reader supports"
    r"|'(STRANDID|SOLUTIONTIME)' is currently unsupported|Skipping BC_t|No data file"
)


def load(reader: str, path: Path, time: float | None = None) -> dict[str, Any]:
    """The file's ``times``, and the ``leaves`` of one of them: by default the last."""
    files = [file for file in (path, *companions(path)) if file.is_file()]
    size, free = sum(file.stat().st_size for file in files), free_memory()
    limits = _SECONDS + size / _BYTES_A_SECOND, min(free, _BYTES + 1000 * size)
    request = {"reader": reader, "path": str(path.absolute()), "time": time, "limits": limits}
    answer, log = _worker(os.getpid()).ask(request | {"memory": free})
    faults = [text for text in _MESSAGE.findall(log) if not _HARMLESS.search(text)]
    if faults and faults[0].startswith(("ImportError", "ModuleNotFoundError")):
        raise Unreadable(f"VTK cannot be loaded ({faults[0]}).")
    if answer is None or faults:
        detail = faults[0] if faults else "VTK's reader crashed, hung or ran out of memory"
        if re.search("unsupported|not supported|the converted", detail):
            raise Unreadable(f"VTK cannot read it ({detail[:200].strip('. ')}). Export it as .vtu.")
        name = "VTK" if reader in ("legacy", "XML") else reader.removeprefix("decomposed ")
        raise Unreadable(f"it is damaged, or is not valid {name} ({detail[:200].rstrip('. ')}).")
    if "refusal" in answer:
        raise Unreadable(f"{answer['refusal']}.")
    answer["leaves"][-1:] = [leaf | {"log": log} for leaf in answer["leaves"][-1:]]
    return answer


class _Worker:
    def __init__(self) -> None:
        self._lock, self._stack = threading.Lock(), contextlib.ExitStack()
        self._process: Any = None
        atexit.register(self._stop)

    def ask(self, request: dict[str, Any]) -> tuple[dict[str, Any] | None, str]:
        """The answer, or None if the process died; and what it printed."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            self._log.truncate(0)
            try:
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
                self._process.stdin.flush()
                answer = json.loads(self._process.stdout.readline(), object_hook=self._with_array)
            except (ValueError, BrokenPipeError):
                answer = None
                self._process.wait()
            except BaseException:  # The rest of this answer must not be taken for the next.
                self._stop()
                raise
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
        return answer, log

    def _with_array(self, entry: dict[str, Any]) -> Any:
        if "" not in entry:
            return entry
        array = np.empty(*entry[""])
        if self._process.stdout.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
            raise ValueError("the answer is cut short")
        return array

    def _start(self) -> None:
        self._stop()
        self._log = self._stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TERM": "dumb"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, **pipes, stderr=self._log, env=os.environ | env)
        self._process = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def _stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()


@functools.cache
def _worker(pid: int) -> _Worker:
    """A forked loader must not talk to its parent's."""
    return _Worker()
