from collections import namedtuple

import pytest

from pygno.cli import main

Result = namedtuple("Result", "status out err")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        return Result(stopped.value.code, *capsys.readouterr())

    return run
