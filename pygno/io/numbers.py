"""The numbers of a file in bulk: a cursor over text or binary data, and lines of text."""

import re
import warnings
from typing import Any, TextIO

import numpy as np

from pygno.io.contents import Unreadable


class Numbers:
    """Hands out numbers in order, and refuses a count that exceeds what is left.

    Attributes:
        values: The bytes, or the numbers that the text spells.
        position: How many of them have been taken.
    """

    def __init__(self, values: np.ndarray, byte_order: str | None = None) -> None:
        self.values, self.byte_order, self.position = values, byte_order, 0

    @classmethod
    def from_text(cls, text: str | bytes, dtype: Any = np.float64) -> "Numbers":
        if not text or text.isspace():
            return cls(np.empty(0, dtype))
        with warnings.catch_warnings():  # Older NumPy stops at a stray word and only warns.
            warnings.filterwarnings("error", "string or file could not be read")
            try:
                return cls(np.fromstring(text, dtype, sep=" "))
            except (ValueError, DeprecationWarning):
                raise Unreadable(_stray_word(text, dtype)) from None

    @classmethod
    def from_bytes(cls, raw: bytes | memoryview, byte_order: str) -> "Numbers":
        return cls(np.frombuffer(raw, np.uint8), byte_order)

    @property
    def left(self) -> int:
        return len(self.values) - self.position

    def table(self, count: int, *columns: tuple[Any, int]) -> list[np.ndarray]:
        """``count`` rows, as one ``[count, width]`` array for each ``(dtype, width)``."""
        types = [np.dtype(dtype).newbyteorder(self.byte_order or "=") for dtype, _ in columns]
        spans = [
            int(width) * (dtype.itemsize if self.byte_order else 1)
            for dtype, (_, width) in zip(types, columns, strict=True)
        ]
        total = int(count) * sum(spans)
        if min(count, *spans) < 0 or total > self.left:
            raise Unreadable("it declares more than it holds. Is the file cut short?")
        rows = self.values[self.position : self.position + total].reshape(count, sum(spans))
        self.position += total
        parts = []
        for dtype, span in zip(types, spans, strict=True):
            part, rows = rows[:, :span], rows[:, span:]
            part = part.view(dtype) if self.byte_order else part
            parts.append(part if dtype.kind == "f" else whole(part))
        return parts

    def take(self, count: int, dtype: Any) -> np.ndarray:
        return self.table(1, (dtype, count))[0][0]

    def one(self, dtype: Any) -> int:
        return int(self.take(1, dtype)[0])

    def finish(self) -> None:
        """Refuses what is left over, but for the line break after binary data."""
        rest = self.values[self.position :]
        if rest.tobytes().strip() if self.byte_order else len(rest):
            raise Unreadable("it holds more than it declares.")


def read_rows(text: str, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers of a text, and how many each line holds. Empty lines do not count."""
    raw = f"{text}\n".encode()
    chars = np.frombuffer(raw, np.uint8)
    in_word = chars > ord(" ")
    word_ends = np.flatnonzero(in_word[:-1] > in_word[1:])
    size = np.diff(word_ends.searchsorted(np.flatnonzero(chars == ord("\n"))), prepend=0)
    values = Numbers.from_text(raw, dtype).values
    if len(values) != len(word_ends):
        raise Unreadable("it has numbers that run into each other, or a sign on its own.")
    return values, size[size > 0]


def write_rows(file: TextIO, pattern: str, table: np.ndarray) -> None:
    """What ``np.savetxt`` writes, several times faster."""
    for first in range(0, len(table), 10_000):
        rows = table[first : first + 10_000]
        file.write(f"{pattern}\n" * len(rows) % tuple(rows.ravel().tolist()))


def _stray_word(text: str | bytes, dtype: Any) -> str:
    is_whole = np.dtype(dtype).kind != "f"
    number = r"\d+" if is_whole else r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?"
    text = text if isinstance(text, str) else text.decode(errors="replace")
    word = re.search(rf"(?ai)(?<!\S)(?![-+]?(?:{number})(?!\S))\S{{1,30}}", text)
    return (
        f"it has {repr(word[0]) if word else 'text'} where a {'whole ' * is_whole}number belongs."
    )


def whole(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise Unreadable("it has a fraction where a whole number belongs. Is a value missing?")
    return values.astype(np.int64, copy=False)
