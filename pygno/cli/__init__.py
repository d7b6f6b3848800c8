"""The ``pygno`` command."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """Runs the command line and exits. An error or a warning is one line on stderr."""
    import typer

    from pygno.cli.app import app

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        _say("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            status = app(args, prog_name="pygno", standalone_mode=False)
    except (typer.Abort, KeyboardInterrupt):
        status = 130
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        _say("error", str(error) or type(error).__name__)
        status = 1
    except Exception as error:
        # Usage errors are click's, and only some versions of typer carry their own copy of it.
        if not hasattr(error, "format_message"):
            raise
        _say("error", f"{error.format_message()} See pygno --help.")
        status = 2
    sys.exit(status or 0)


def _say(kind: str, message: object) -> None:
    print(f"pygno: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
