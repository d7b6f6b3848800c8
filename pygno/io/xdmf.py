"""XDMF with inline or HDF5 data, through meshio."""

from pathlib import Path
from xml.etree import ElementTree

import meshio

from pygno.io.contents import Contents, Unreadable, meshio_contents

FORMAT = "XDMF"


def read(path: Path) -> Contents:
    root = ElementTree.parse(path).getroot()
    if len(root.findall(".//Grid")) > 1:
        raise Unreadable("it has several grids or time steps, which is not supported.")
    # meshio ignores the byte order and offset of raw data.
    if root.find(".//DataItem[@Format='Binary']") is not None:
        raise Unreadable("raw binary data is not supported. Save it as HDF5 or XML.")
    return meshio_contents(meshio.xdmf.read(path))
