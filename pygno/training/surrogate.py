"""A model together with the names, units and extent of the data that it was trained on."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.mesh.cells import dim_of
from pygno.models import BoundaryNO
from pygno.models.call import check_data, check_queries, samples_of
from pygno.models.walls import at_corners
from pygno.nn.layer import check_count
from pygno.ops import ranks
from pygno.ops.backend import floating_dtype
from pygno.training.config import Config
from pygno.training.data.case import Case
from pygno.training.data.roles import check_roles
from pygno.training.data.sample import Sample, at_points, joined
from pygno.training.data.schema import NODES, Field, Location, by_field, channels
from pygno.training.data.study import flattened
from pygno.training.data.survey import check_cell_dim, time_steps
from pygno.training.evaluation.out_of_distribution import unfamiliar
from pygno.training.network import Network
from pygno.training.presets import build
from pygno.training.results import with_parameters, with_predictions

Parameters = Mapping[str, Any]


class Surrogate(nn.Module):
    """A trained operator that reads and answers in the units of its data.

    :func:`pygno.training.train` and :func:`pygno.load_model` return one. If it was trained on time
    series, it also reads the targets, and answers with their values one step later.

    Attributes:
        model: The model from :mod:`pygno.models`, which sees the unit box and standardised values.
        inputs, targets: The names of the fields.
        in_channels, dim: As a model has them.
        out_channels: Those of the targets on the domain's nodes or cells.
        time_step: The time that one step stands for, if the training data gave it.
        radius: The model's smallest radius in the units of the data, or None if it has none.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self.model = config, build(config)
        self.inputs = [field.name for field in config.inputs]
        self.targets = [field.name for field in config.targets]
        self._in_domain = [
            field.support != "case" and field.patch is None
            for field in config.targets
            for _ in range(field.channels)
        ]
        self.in_channels, self.out_channels = channels(config.schema.reads), sum(self._in_domain)
        self.dim, radius = self.model.dim, self.model.radius
        self.time_step = config.domain.time_step
        self.radius = radius and radius * max(config.domain.size)

    def forward(
        self,
        data: Data,
        query_pos: Tensor | None = None,
        query_batch: Tensor | None = None,
        *,
        parameters: Parameters | None = None,
    ) -> Tensor:
        """The targets of the domain side by side, ``[m, out_channels]``, in the dtype of ``pos``.

        There is a row for each node, or for each cell if all these targets are cell fields.

        Args:
            data: A ``Data`` or ``Batch``. Its ``x`` holds the inputs side by side. Without ``x``
                they are taken from its fields and its field data.
            query_pos: Where to answer instead. A :class:`BoundaryNO` answers there itself. Any
                other model's answer is interpolated linearly, and outside the mesh is that of its
                nearest point.
            query_batch: The sample of each query, sorted, if ``data`` holds several.
            parameters: Values of inputs for the whole case, which replace any that ``data`` holds.
        """
        check_data(data, self.dim)
        check_queries(data, query_pos, query_batch)
        if not self.out_channels:
            raise ValueError(f"none of {self.targets} is a field of the domain. Call .outputs().")
        samples = samples_of(data, query_pos, query_batch)
        self._check_names(parameters)
        cases = ((Case(mesh, None, parameters), queries) for mesh, queries in samples)
        out = torch.cat([self._in_the_domain(*case) for case in cases])
        return out[:, self._in_domain].to(floating_dtype(data.pos))

    def outputs(self, data: Data, parameters: Parameters | None = None) -> dict[str, Tensor]:
        """Each target of one mesh at its own location, with gradients.

        A target has a row for each node or cell of the domain or of its patch, or one for the case.

        Args:
            data: The mesh. Its fields are read, or its ``x`` if it lacks any of them.
            parameters: As in :meth:`forward`.
        """
        case = self._case(data, parameters)
        found = self._outputs(case, self._x_for_missing_fields(case), None)
        return {name: value.to(floating_dtype(data.pos)) for name, value in found.items()}

    def rollout(self, data: Data, steps: int) -> Tensor:
        """The targets after each of some time steps, ``[n, steps, out_channels]``.

        The inputs stay as they are. The backward pass computes each step again, so it needs
        about the memory of one.
        """
        check_data(data, self.dim)
        cases = [Case(mesh) for mesh, _ in samples_of(data, None, None)]
        source = [self._config.schema.source]
        samples = (self._sample(case, self._given_x(case), source) for case in cases)
        out = torch.cat([self._unrolled(sample, steps) for sample in samples])
        return out.to(floating_dtype(data.pos))

    def predict(
        self,
        data: Data,
        parameters: Parameters | None = None,
        *,
        patch: str | None = None,
        steps: int | None = None,
    ) -> Data:
        """A copy of one mesh, with ``<target>_pred`` as a point field, cell field or field data.

        It warns if the mesh lies outside the trained domain, is too coarse for the radius, or has
        inputs far outside the trained range.

        Args:
            data: The mesh. Its fields are read, or its ``x`` if it lacks any of them.
            parameters: As in :meth:`forward`, such as ``{"Re": 6e5}``.
            patch: Return this patch instead, with the targets that lie on it.
            steps: How many time steps to go on, if the model takes any. By default one.
        """
        known = {field.patch for field in self._config.targets} - {None}
        if patch is not None and patch not in known:
            raise ValueError(f"the targets {self.targets} lie on no patch {patch!r}.")
        return self._predictions(data, {}, parameters, steps)[patch]

    @torch.no_grad()
    def _predictions(
        self, data: Data, row: Parameters, parameters: Parameters | None, steps: int | None
    ) -> dict[str | None, Data]:
        """The mesh under None, and each patch that has targets under its name."""
        ranks.refuse("predict", "Call the model itself on each part, and gather the results.")
        reads = self._config.schema.reads
        is_thick = isinstance(data, Data) and data.batch is None and self.dim == 2
        flat = flattened(data, [field.name for field in reads], 2) if is_thick else None
        mesh = flat.mesh if flat else data
        check_data(mesh, self.dim)
        case = self._case(copy.copy(mesh).to(next(self.parameters()).device), parameters, row)
        x = self._x_for_missing_fields(case)
        for message in self._check(case, case.columns(reads, NODES) if x is None else x):
            warnings.warn(message, stacklevel=4)
        data = with_parameters(data, case, self._config.inputs)
        return with_predictions(
            data, flat, case, self._config.targets, self._outputs(case, x, steps)
        )

    @property
    def _network(self) -> Network:
        return Network(self._config, self.model)

    def _case(
        self, data: Data, parameters: Parameters | None, row: Parameters | None = None
    ) -> Case:
        check_data(data, self.dim)
        if data.batch is not None:
            raise TypeError("this takes one mesh. Call the model itself on a Batch.")
        self._check_names(parameters)
        return Case(data, row, parameters)

    def _check_names(self, parameters: Parameters | None) -> None:
        if unknown := [name for name in parameters or {} if name not in self.inputs]:
            raise ValueError(f"{unknown[0]!r} is no input of the model. Those are {self.inputs}.")

    def _check(self, case: Case, x: Tensor) -> list[str]:
        """Refuses what the model cannot read, and says what else is unlike its training data."""
        config = self._config
        check_cell_dim(dim_of(case.data), config.domain.cell_dim, "the training meshes")
        check_roles(case, config.inputs, x)
        return list(unfamiliar(config, self.radius, *case.points(NODES), x, time_steps(case)))

    def _x_for_missing_fields(self, case: Case) -> Tensor | None:
        return None if all(map(case.has, self._config.schema.reads)) else self._given_x(case)

    def _given_x(self, case: Case) -> Tensor | None:
        """``data.x`` as ``[n, 1, c]``, or None if the fields are to be read."""
        data, reads = case.data, self._config.schema.reads
        if data.x is None or not self.in_channels or case.overrides:
            return None
        x = data.x[:, None] if data.x.dim() == 1 else data.x
        if x.shape != (len(data.pos), self.in_channels):
            raise ValueError(
                f"data.x must be {[len(data.pos), self.in_channels]}, the columns of "
                f"{[field.name for field in reads]}, not {list(data.x.shape)}. "
                "Delete it to have them taken from the fields."
            )
        return x.double().unsqueeze(1)

    def _in_the_domain(self, case: Case, queries: Tensor | None) -> Tensor:
        x, source = self._given_x(case), self._config.schema.source
        if queries is None:
            return self._answer(self._sample(case, x, [source]))
        if isinstance(self.model, BoundaryNO):
            sample = self._sample(case, x, [source], queries)
            return self._answer(sample)[sample.location[0] > 0]
        sample = self._sample(case, x, [*dict.fromkeys([source, NODES])])
        return case.interpolated(self._answer(sample)[-len(case.data.pos) :], queries)

    def _outputs(self, case: Case, x: Tensor | None, steps: int | None) -> dict[str, Tensor]:
        schema = self._config.schema
        sample = self._sample(case, x, schema.locations)
        out = self._answer(sample) if steps is None else self._unrolled(sample, steps)[:, -1]

        def own(field: Field, values: Tensor) -> Tensor:
            values = values[sample.location[0] == schema.locations.index(field.location)]
            return values.reshape(len(values), *field.shape)

        parts = zip(schema.targets, by_field(out, schema.targets), strict=True)
        return {field.name: own(field, values) for field, values in parts}

    def _sample(
        self,
        case: Case,
        x: Tensor | None,
        locations: Sequence[Location],
        queries: Tensor | None = None,
    ) -> Sample:
        """The points of the locations, then the queries, with ``x`` or else the case's fields."""
        reads = self._config.schema.reads
        nodal = case.columns(reads, NODES) if x is None else x
        if x is None:
            check_roles(case, self._config.inputs, nodal)

        def values(location: Location) -> Tensor:
            is_own = x is None and location != NODES
            return case.columns(reads, location) if is_own else case.from_nodes(nodal, location)

        parts = [at_points(k, *case.points(at), values(at)) for k, at in enumerate(locations)]
        if queries is not None:
            at_queries = nodal.new_zeros(len(queries), nodal.shape[2])
            if any(field.role == "field" for field in reads):
                at_queries = case.interpolated(nodal[:, 0], queries)
            pos = queries.double() + case.origin
            parts.append(at_points(len(parts), pos, pos.new_zeros(len(pos)), at_queries[:, None]))
        return self._with_walls(joined(parts), case, nodal)

    def _with_walls(self, sample: Sample, case: Case, nodal: Tensor | None = None) -> Sample:
        network = self._network
        if not network.reads_walls:
            return sample
        if case.walls is None:
            raise ValueError(
                "this model reads the walls of a mesh, and a cloud has none. Give it the mesh, or "
                'train on clouds or with model="multiscale".'
            )
        nodal = case.columns(self._config.inputs, NODES) if nodal is None else nodal
        return network.with_walls(
            sample, case.walls, at_corners(nodal[:, 0], case.walls, case.data)
        )

    def _answer(self, sample: Sample) -> Tensor:
        return self._network.answer(sample, sample.x[:, :, 0])[0]

    def _unrolled(self, sample: Sample, steps: int) -> Tensor:
        if not self._config.schema.is_series:
            raise ValueError("this model takes no time steps. Train one with rollout=.")
        inputs, state = sample.x.tensor_split([-self.out_channels], -1)
        inputs = inputs.expand(-1, -1, check_count(steps, "steps"), -1)
        return self._network.unroll(sample, inputs, state[:, :, 0])[0]

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, targets={self.targets}"
