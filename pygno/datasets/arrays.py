"""Arrays in memory, as public benchmarks ship them, as a data set."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import Dataset

from pygno.data import MeshData, point_field_key
from pygno.datasets.structured import grid_cells, grid_nodes
from pygno.io.importing import check_options, restore
from pygno.quadrature import from_cells, from_points
from pygno.quadrature.assembly import cast_field
from pygno.quadrature.inputs import as_pos, as_tensor

_POS_SHAPES = "[n, d], [samples, n, d] or a list of [n, d], with d at most 3"


class MeshArrays(Dataset):
    """Tensors or arrays with the samples along their first axis. They are not copied or changed.

    Args:
        pos: One mesh for all samples, ``[n, d]``, or one for each: ``[samples, n, d]``, or a list
            of ``[n, d]`` of any sizes.
        cells: As :func:`pygno.from_cells` takes them, for all samples or in a list of one for
            each. Without cells the samples are clouds.
        fields: Point fields by name, each ``[samples, n, ...]`` or a list of ``[n, ...]``.
        quadrature: For clouds, a rule of :func:`pygno.from_points`. By default ``"delaunay"``.
        dtype: The dtype of the samples' coordinates, weights and floating fields.
        transform: Applied to a sample at each access.
        **options: For the rule, such as ``convex=False``.

    Example:
        >>> MeshArrays([[0.0], [0.5], [1.0]], fields={"u": torch.zeros(10, 3)})[0].quad_weight
        tensor([0.2500, 0.5000, 0.2500])
    """

    def __init__(
        self,
        pos: Any,
        cells: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        fields: Mapping[str, Any],
        quadrature: str | None = None,
        dtype: torch.dtype = torch.float32,
        transform: Callable[[MeshData], Any] | None = None,
        **options: Any,
    ) -> None:
        check_options(dtype, None)
        _check_named(fields)
        if quadrature is not None:
            options["quadrature"] = quadrature
        if cells is not None and options:
            raise TypeError(
                f"The cells give the weights, so leave out {', '.join(options)} or the cells."
            )
        self._pos, self._cells, self._fields = pos, cells, dict(fields)
        self._dtype, self._options = dtype, options
        self._own_pos = bool(_shapes(pos, "pos")[0][1:])
        self._own_cells = isinstance(cells, list | tuple)
        self._samples = self._count_samples()
        self._kept: dict[int, MeshData] = {}
        super().__init__(transform=transform)
        self._check_first_sample()

    @classmethod
    def from_grid(
        cls,
        pos: Any,
        *,
        fields: Mapping[str, Any],
        dtype: torch.dtype = torch.float32,
        transform: Callable[[MeshData], Any] | None = None,
    ) -> Self:
        """Structured data, on lines, quadrilaterals or hexahedra between neighbouring nodes.

        The nodes are numbered so that ``field.view(nx, ny)`` is the grid again.

        Args:
            pos: The axes of a rectilinear grid, ``(x, y)``, in the order of the fields' axes. Or
                curvilinear coordinates, ``[nx, ny, 2]`` or ``[samples, nx, ny, 2]``. Likewise in
                one and three dimensions.
            fields: Point fields by name, each ``[samples, nx, ny, ...]``.
            dtype: The dtype of the samples' coordinates, weights and floating fields.
            transform: Applied to a sample at each access.
        """
        _check_named(fields)
        nodes, grid = grid_nodes(pos)
        flat = {}
        for name, value in fields.items():
            value = value if isinstance(value, torch.Tensor) else np.asarray(value)
            samples, rest = value.shape[:1], value.shape[1 + len(grid) :]
            if value.shape != (*samples, *grid, *rest):
                raise ValueError(
                    f"field {name!r} has the shape {list(value.shape)}, but the grid needs "
                    f"[samples, {', '.join(map(str, grid))}, ...]. Put the samples first and any "
                    "components last."
                )
            flat[name] = value.reshape(*samples, math.prod(grid), *rest)
        return cls(nodes, grid_cells(grid), fields=flat, dtype=dtype, transform=transform)

    def len(self) -> int:
        return self._samples

    def get(self, idx: int) -> MeshData:
        sample = self._geometry(idx)
        for name, values in self._fields.items():
            label = f"field {name!r}"
            field = cast_field(as_tensor(values[idx], label), label, self._dtype)
            sample[point_field_key(name)] = field.to(sample.pos.device)
        return sample.clone()

    def _geometry(self, index: int) -> MeshData:
        is_shared = not (self._own_pos or self._own_cells)
        index = 0 if is_shared else index
        mesh = self._kept.get(index)
        if mesh is None:
            pos = as_pos(self._pos[index] if self._own_pos else self._pos)[0].double()
            cells: Any = self._cells
            if cells is None:
                mesh = from_points(pos, **self._options)
            else:
                mesh = from_cells(pos, cells[index] if self._own_cells else cells)
            mesh = restore(mesh, self._dtype, dim=None, center=False)
            # A cloud is slow to weigh and small to keep. A mesh is the opposite.
            if is_shared or cells is None:
                self._kept[index] = mesh
        return copy.copy(mesh)

    def _count_samples(self) -> int:
        """The number of samples, on which all arrays must agree, as they must on the nodes."""
        meshes = _shapes(self._pos, "pos")
        if not self._own_pos:
            meshes = [(len(meshes), *(meshes[0] or [1]))]
        for shape in meshes:
            if len(shape) != 2 or shape[1] > 3 or shape[1] != meshes[0][1]:
                raise ValueError(
                    f"pos must be {_POS_SHAPES}, but a sample has {list(shape)}. Put the "
                    "coordinates last, or use MeshArrays.from_grid for a grid."
                )
        counts = {"pos": len(meshes)} if self._own_pos else {}
        if isinstance(self._cells, list | tuple):
            counts["cells"] = len(self._cells)
        for name, values in self._fields.items():
            shapes = _shapes(values, f"field {name!r}")
            counts[f"field {name!r}"] = len(shapes)
            for i, (shape, (n, _)) in enumerate(zip(shapes, itertools.cycle(meshes))):
                if shape[:1] != (n,):
                    raise ValueError(
                        f"field {name!r} must be [samples, n, ...], but sample {i} of its "
                        f"{len(shapes)} has the shape {list(shape)}, for {n} nodes. Put the "
                        "samples first, the nodes second and any components last."
                    )
        if not counts:
            raise ValueError("With one mesh for all samples, fields must hold at least one field.")
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise ValueError(f"The first axis must count the same samples, but {listed}.")
        return max(counts.values())

    def _check_first_sample(self) -> None:
        sample = self.get(0)
        # If all arrays are [n, samples, ...] they agree with each other, and only the cells tell.
        if self._own_pos and self._cells is not None:
            used = int(sample.cell_index.max()) + 1
            if used == self._samples != len(sample.pos):
                raise ValueError(
                    f"The cells join {used} nodes, which is the length of the first axis of pos "
                    "and not of its second. Swap these axes in pos and in the fields."
                )


def _check_named(fields: object) -> None:
    if not (isinstance(fields, Mapping) and all(isinstance(name, str) for name in fields)):
        raise TypeError('fields must name each array, as in fields={"u": u}.')


def _shapes(values: Any, label: str) -> list[tuple[int, ...]]:
    """The shape of each entry along the first axis, without reading an array that is on disk."""
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype("O"):
        shapes = [tuple(np.shape(value)) for value in values]
    else:
        count, *rest = np.shape(values) or [0]
        shapes = [tuple(rest)] * count
    if not shapes:
        raise ValueError(f"{label} must be an array or a list that is not empty, not {values!r}.")
    return shapes
