"""Files that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Begins the name of a draft's folder, which a killed process leaves behind.
SCRATCH = ".pygno-"


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which takes the target's place and its mode if the block succeeds.

    So do any files that are written beside it. A link is written through, not replaced.
    """
    with tempfile.TemporaryDirectory(dir=target.resolve().parent, prefix=SCRATCH) as scratch:
        main = Path(scratch, target.name)
        yield main
        for draft in [*{*main.parent.iterdir()} - {main}, main]:
            final = target.with_name(draft.name).resolve()
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if model := next(filter(Path.exists, (final, target)), None):
                shutil.copymode(model, draft)
            draft.replace(final)
