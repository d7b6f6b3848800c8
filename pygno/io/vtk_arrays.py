"""The arrays of a VTK XML file, decoded as far as is needed to check them before VTK reads them."""

import base64
import mmap
import re
import zlib
from typing import Any

import numpy as np
from vtkmodules import vtkIOCore

from pygno.io.contents import MAX_COMPRESSION, Unreadable
from pygno.io.numbers import Numbers

Tag = tuple[str, dict[str, str], int]  # the name, the options, and where the tag ends

_NOT_SPACE = re.compile(rb"\S|\Z")


class Array:
    """One ``DataArray``. Binary data opens with its size, or with the sizes of its packed blocks.

    Attributes:
        room: At most how many bytes it holds.
    """

    def __init__(self, raw: mmap.mmap, tag: Tag, file: Tag, appended: Tag) -> None:
        _, self.options, self.start = tag
        self.raw, self.room = raw, len(raw)
        self.blocks: list[tuple[int, int, int]] = []  # the start, and the size packed and unpacked
        self.order: Any = ">" if file[1].get("byte_order") == "BigEndian" else "<"
        self.word = self._dtype(file[1].get("header_type", "UInt32"))
        self.is_text = self.options.get("format") not in ("binary", "appended")
        self.compressor = "" if self.is_text else file[1].get("compressor", "")
        if self.options.get("format") == "appended":
            self.is_base64, self.end = appended[1].get("encoding") != "raw", len(raw)
            self.start = raw.find(b"_", appended[2]) + 1 + int(self.options["offset"])
        else:
            self.is_base64, self.end = True, raw.find(b"<", self.start)
            self.start = next(_NOT_SPACE.finditer(raw, self.start)).start()
        if self.compressor and self.start < self.end:
            self._find_blocks()

    def values(self, rows: int | None = None, only_end: bool = False) -> np.ndarray:
        """Its whole numbers, of which VTK reads ``rows``. ``only_end`` may omit the early ones."""
        if self.is_text:
            text = self.raw[self.start : self.end]
            text = b"".join(text.rsplit(maxsplit=1)[-1:]) if only_end else text
            return Numbers.from_text(text, np.int64).values
        dtype, data = self._dtype(self.options["type"]), b""
        if self.compressor:
            data = b"".join(self._unpack(*block) for block in self.blocks[-1 if only_end else 0 :])
        elif self.start < self.end:
            (size,) = self._words(1)  # which some writers overstate
            first = self.word.itemsize
            if self.is_base64 and self.raw[self.start + self._encoded(first) - 1] == ord("="):
                first += -first % 3  # The size is encoded on its own.
            data = self._bytes(first, rows * dtype.itemsize if rows else size)
        return np.frombuffer(data, dtype, offset=len(data) % dtype.itemsize)

    def _find_blocks(self) -> None:
        count, size, last = self._words(3)
        packed = self._words(3 + count)[3:]
        sizes = ([size] * (count - 1) + [last or size])[:count]
        header = (3 + count) * self.word.itemsize
        self.start += self._encoded(header)  # Base64 begins afresh after the header.
        self.room = sum(sizes)
        if sum(packed) > self.end - self.start or self.room > MAX_COMPRESSION * sum(packed):
            raise self._too_short()
        self.blocks = list(zip(np.cumsum([0, *packed]).tolist(), packed, sizes, strict=False))

    def _unpack(self, first: int, packed: int, size: int) -> bytes | bytearray:
        source = self._bytes(first, packed)
        if self.compressor == "vtkZLibDataCompressor":  # VTK's wrapper is slow on a large block.
            return zlib.decompressobj().decompress(source, size)
        data, compressor = bytearray(size), getattr(vtkIOCore, self.compressor)()
        if not compressor.Uncompress(bytearray(source), packed, data, size):
            raise Unreadable(f"its array {self.options.get('Name', '')!r} cannot be unpacked.")
        return data

    def _words(self, count: int) -> list[int]:
        return np.frombuffer(self._bytes(0, count * self.word.itemsize), self.word).tolist()

    def _bytes(self, first: int, count: int) -> bytes:
        skipped = first % 3 if self.is_base64 else 0
        low, high = (self.start + self._encoded(n) for n in (first - skipped, first + count))
        if high > self.end:
            raise self._too_short()
        data = base64.b64decode(self.raw[low:high]) if self.is_base64 else self.raw[low:high]
        return data[skipped : skipped + count]

    def _encoded(self, count: int) -> int:
        return (count + 2) // 3 * 4 if self.is_base64 else count

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(name.lower()).newbyteorder(self.order)

    def _too_short(self) -> Unreadable:
        name = self.options.get("Name", "")
        return Unreadable(f"its array {name!r} declares more than it holds. Is the file cut short?")
