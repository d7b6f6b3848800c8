"""The arrays of an XDMF file, and the references by which one element stands for another."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import h5py
import numpy as np

from pygno.io.contents import MAX_COMPRESSION, Unreadable
from pygno.io.numbers import Numbers

_TYPES = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}


class Document:
    """An XDMF file with the files of data beside it."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.top = Element("top")  # ElementTree cannot search from above the root.
        self.top.append(ElementTree.parse(path).getroot())

    def children(self, parent: Element, tag: str) -> list[Element]:
        """The children with this tag, those that are included or referred to among them."""
        found = []
        for child in parent:
            if child.tag.endswith("}include"):
                if child.get("href"):
                    raise Unreadable("it includes another XML file, which is not supported.")
                found += self._select(child.attrib["xpointer"])
            elif reference := child.get("Reference"):
                found += self._select((child.text or "") if reference == "XML" else reference)
            else:
                found.append(child)
        return [child for child in found if child.tag == tag]

    def array(self, parent: Element) -> np.ndarray:
        """The one array of a topology, a geometry or an attribute."""
        (item,) = self.children(parent, "DataItem")
        return self.item(item)

    def item(self, item: Element) -> np.ndarray:
        kind = option(item, "ItemType", "Type", default="uniform")
        if kind != "uniform":
            raise Unreadable(f"{kind} data items are not supported. Save plain arrays.")
        shape = tuple(map(int, item.attrib["Dimensions"].split()))
        source, text = option(item, "Format", default="xml"), (item.text or "").strip()
        name = option(item, "NumberType", "DataType", default="float")
        dtype = _TYPES[name] + ("1" if "char" in name else item.get("Precision", "4"))
        if source == "hdf":
            file, _, key = text.rpartition(":")
            with h5py.File(self._beside(file), "r") as store:
                stored = store[key]
                if stored.size != math.prod(shape):
                    raise Unreadable(f"{text} has the shape {stored.shape}, and not {shape}.")
                # HDF5 gives zeros for an array that was declared and never written.
                room = MAX_COMPRESSION * stored.id.get_storage_size()
                if stored.nbytes > room and not stored.is_virtual:
                    raise Unreadable(f"{text} declares more than it holds. Was it written?")
                return stored[()].reshape(shape)
        if source == "binary":
            raw = self._beside(text).read_bytes()[int(item.get("Seek", 0)) :]
            numbers = Numbers.from_bytes(raw, ">" if option(item, "Endian") == "big" else "<")
            return numbers.take(math.prod(shape), dtype).reshape(shape)
        numbers = Numbers.from_text(text)
        values = numbers.take(math.prod(shape), dtype)
        numbers.finish()
        return values.reshape(shape)

    def _beside(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise Unreadable(f"its data is in {self.folder / name}, which is missing.")
        return self.folder / name

    def _select(self, pointer: str) -> list[Element]:
        """The few forms of XPath that solvers write: one element, or some of its children."""
        path = re.sub(r"\Axpointer\((.*)\)\Z", r"\1", pointer.strip(), flags=re.DOTALL)
        path, _, wanted = path.partition("/*")
        # ElementTree counts positions before it filters, so the first match stands for [1].
        match = self.top.find("." + path.replace("[1]", ""))
        if match is None:
            raise Unreadable(f"it refers to {pointer.strip()}, which it does not hold.")
        tags = re.findall(r"self::(\w+)", wanted)
        return [child for child in match if child.tag in tags] if tags else [match]


def option(element: Element, *names: str, default: str = "") -> str:
    """The first of these attributes that the element has, in lower case."""
    return next((element.attrib[name] for name in names if name in element.attrib), default).lower()
