"""From one case to its predictions, their deviations and its novelty."""

import copy
import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pygno.checks import check_count
from pygno.mesh import Flattened
from pygno.mesh.cells import dim_of
from pygno.models.parts.call import check_data
from pygno.models.parts.walls import depth_behind
from pygno.ops import ranks
from pygno.ops.integral.derivatives import requested_order
from pygno.training.calibration import Calibration
from pygno.training.config import Config
from pygno.training.data.case import Case
from pygno.training.data.description import describe
from pygno.training.data.roles import check_roles
from pygno.training.data.sample import Sample, at_points, by_target, joined, solved
from pygno.training.data.schema import CASE, CELLS, NODES, Field, Location, by_field, channels
from pygno.training.data.statistics import check_cell_dim, time_steps
from pygno.training.data.study import flattened
from pygno.training.data.surface import SurfaceCase, enclosed
from pygno.training.inference.results import query_points, with_parameters, with_predictions
from pygno.training.network import Network
from pygno.training.novelty import extent_novelty, novelty_of, ranges_from_config, resolution_faults
from pygno.training.presets import CUSTOM

Parameters = Mapping[str, Any]

_ON_WALL = 1e-3  # of the body's size: a point no further behind a wall counts as on it


class Predictor:
    """What a ``Surrogate`` does with one case. ``x`` is what :meth:`given_x` gives."""

    def __init__(self, config: Config, model: Any, calibration: Calibration) -> None:
        self.config, self.schema, self.calibration = config, config.schema, calibration
        self.network = Network(config, model)
        radius = None if config.model == CUSTOM else model.radius
        self.radius: float | None = radius and radius * max(config.domain.size)

    def check_names(self, parameters: Parameters | None) -> None:
        inputs = [field.name for field in self.schema.inputs]
        if unknown := [name for name in parameters or {} if name not in inputs]:
            raise ValueError(f"{unknown[0]!r} is no input of the model. Those are {inputs}.")

    def case(
        self, data: Data, parameters: Parameters | None, row: Parameters | None = None
    ) -> Case:
        """A surface stands for the domain that it bounds."""
        check_data(data, self.schema.dim)
        if data.batch is not None:
            raise TypeError("this takes one mesh. Call the model itself on a Batch.")
        self.check_names(parameters)
        dim, around = self.schema.dim, self.calibration.surroundings
        is_computed = any(field.computed for field in self.schema.inputs)
        if (
            around
            and not is_computed
            and dim_of(data) + 1 == dim == self.config.domain.cell_dim
            and dim > 1
        ):
            return SurfaceCase(data, row, parameters, self.schema, around)
        return Case(data, row, parameters)

    def planar_case(
        self, data: Data, parameters: Parameters | None, row: Parameters | None = None
    ) -> tuple[Case, Flattened | None]:
        """:meth:`case` on the model's device, in its plane if it was stored with a thickness."""
        is_thick = isinstance(data, Data) and data.batch is None and self.schema.dim == 2
        flat = flattened(data, [field.name for field in self.schema.reads], 2) if is_thick else None
        mesh = flat.mesh if flat else data
        check_data(mesh, self.schema.dim)
        return self.case(copy.copy(mesh).to(self.network.device), parameters, row), flat

    def x_for_missing_fields(self, case: Case) -> Tensor | None:
        return None if all(map(case.has, self.schema.reads)) else self.given_x(case)

    def given_x(self, case: Case) -> Tensor | None:
        """``data.x`` as ``[n, 1, c]``, or None if the fields are to be read."""
        data, reads = case.data, self.schema.reads
        if data.x is None or not channels(reads) or case.overrides:
            return None
        x = data.x[:, None] if data.x.dim() == 1 else data.x
        if x.shape != (len(data.pos), channels(reads)):
            raise ValueError(
                f"data.x must be {[len(data.pos), channels(reads)]}, the columns of "
                f"{[field.name for field in reads]}, not {list(data.x.shape)}. "
                "Delete it to have them taken from the fields."
            )
        return x.double().unsqueeze(1)

    def targets_of(self, case: Case) -> list[Field]:
        """The targets that can be predicted. A surface has none of the domain's cells."""
        return [f for f in self.schema.targets if not (case.is_surface and f.location == CELLS)]

    def sample(
        self,
        case: Case,
        x: Tensor | None,
        locations: Sequence[Location],
        queries: Tensor | None = None,
    ) -> Sample:
        """The points of the locations, then the queries, with ``x`` or else the case's fields."""
        reads = self.schema.reads
        nodal = case.columns(reads, NODES) if x is None else x
        if x is None:
            check_roles(case, self.schema.inputs, nodal)

        def values(location: Location) -> Tensor:
            is_own = x is None and location != NODES
            return case.columns(reads, location) if is_own else case.from_nodes(nodal, location)

        parts = [at_points(k, *case.points(at), values(at)) for k, at in enumerate(locations)]
        if queries is not None:
            pos = queries.double() + case.origin
            if any(field.role == "field" for field in reads):
                at_queries = case.interpolated(nodal[:, 0], queries)[:, None]
            else:  # Only the parameters are read there.
                at_queries = case.from_nodes(nodal, CASE).expand(len(pos), -1, -1)
            parts.append(at_points(len(parts), pos, pos.new_zeros(len(pos)), at_queries))
        return self._with_walls(joined(parts), case, nodal)

    def solved(self, case: Case) -> Sample:
        """All points of a case with its targets, on the model's device."""
        sample = solved(case, self.schema)
        if self.schema.is_series and sample.y.shape[2] < 2:
            raise ValueError("it has 1 time step(s), and 2 are needed.")
        nodal = case.columns(self.schema.inputs, NODES)
        return self._with_walls(sample, case, nodal).to(self.network.device)

    def output(self, sample: Sample, steps: int | None = None) -> Tensor:
        """All targets at the points of one case, ``[1, n, times, c]``: now, or after each step."""
        if steps is None:
            return self.network.output(sample, sample.x[:, :, 0]).unsqueeze(2)
        if not self.schema.is_series:
            raise ValueError("this model takes no time steps. Train one with rollout=.")
        inputs, state = sample.x.tensor_split([channels(self.schema.inputs)], -1)
        inputs = inputs.expand(-1, -1, check_count(steps, "steps"), -1)
        return self.network.unroll(sample, inputs, state[:, :, 0])

    def outputs(self, case: Case, x: Tensor | None) -> dict[str, Tensor]:
        sample = self.sample(case, x, self.schema.locations)
        return self._by_name(case, sample, self.output(sample)[:, :, 0])

    def query_sample(self, case: Case, x: Tensor | None, queries: Tensor) -> Sample:
        """A neural field answers at the queries, and any other model at the nodes."""
        if self.network.is_field:
            return self.sample(case, x, [self.schema.source], queries)
        return self.sample(case, x, [*dict.fromkeys([self.schema.source, NODES])])

    def at_queries(self, case: Case, values: Tensor, queries: Tensor) -> Tensor:
        """From values ``[n, c]`` at the points of :meth:`query_sample`."""
        if self.network.is_field:
            return values[len(values) - len(queries) :]
        if requested_order(queries) > 1:
            raise ValueError(
                f"the answer of {self.config.model!r} is interpolated linearly between the nodes, "
                "so it has no second derivative. Differentiate its values on the mesh instead."
            )
        return case.interpolated(values[-len(case.data.pos) :], queries)

    def deviation(
        self, sample: Sample, out: Tensor, novelty: float, step: int = 1
    ) -> Tensor | None:
        """No held-out case tells how far a novel one is off, but it is not less."""
        errors = self.calibration.errors
        return errors and errors.deviation(self.network, sample, out, step) * max(1, novelty)

    def assess(self, case: Case, x: Tensor | None, sample: Sample) -> tuple[float, list[str]]:
        """Refuses what the model cannot read. Gives the novelty, and the warnings."""
        config, (pos, weight) = self.config, case.points(NODES)
        nodal = case.columns(self.schema.reads, NODES) if x is None else x
        check_roles(case, config.inputs, nodal)
        description, faults = describe(pos, weight, nodal, sample.spectrum[0]), []
        if case.is_surface and case.walls is not None:
            box = torch.stack(case.walls.corners.detach().cpu().flatten(0, 1).aminmax(dim=0))
            description = description._replace(box=box, log_measure=enclosed(case.walls).log())
        else:
            faults = [*resolution_faults(config, self.radius, pos, weight, time_steps(case))]
        familiar = self.calibration.familiar or ranges_from_config(config)
        novelty, causes = novelty_of(config, familiar, description)
        return novelty, causes + faults

    def geometry_faults(self, case: Case) -> list[str]:
        """The warnings that need no inputs."""
        pos, weight = case.points(NODES)
        familiar = self.calibration.familiar or ranges_from_config(self.config)
        novelty, cause = extent_novelty(familiar, describe(pos, weight, pos[:, None, :0]))
        faults = resolution_faults(self.config, self.radius, pos, weight, ())
        return [f"{cause}."] * (novelty > 1) + [*faults]

    def check_kind(self, case: Case) -> None:
        own, wanted = dim_of(case.data), self.config.domain.cell_dim
        if not case.is_surface:
            is_wall = own + 1 == wanted == self.schema.dim
            advice = " This model needs the mesh of the domain, and not its walls alone." * is_wall
            check_cell_dim(own, wanted, "the training meshes", advice)

    @torch.no_grad()
    def predictions(
        self,
        data: Data,
        row: Parameters,
        parameters: Parameters | None,
        steps: int | None,
        at: Data | None = None,
    ) -> dict[str | None, Data]:
        """The mesh, or ``at``, under None; and each patch that has targets under its name."""
        ranks.refuse("predict", "Call the model itself on each part, and gather the results.")
        case, flat = self.planar_case(data, parameters, row)
        self.check_kind(case)
        if at is None and not self.targets_of(case):
            raise ValueError(
                "this is a surface, and the targets lie in the cells of the domain. Give the "
                "points at which you want them, with at= (--at)."
            )
        x = self.x_for_missing_fields(case)
        sample = self.sample(case, x, self.schema.locations)
        novelty, messages = self.assess(case, x, sample)
        for message in messages:
            warnings.warn(message, stacklevel=4)

        def results(sample: Sample) -> dict[str, Tensor]:
            out = self.output(sample, steps)[:, :, -1:]
            std = self.deviation(sample, out, novelty, steps or 1)
            return {"pred": out[:, :, 0]} | ({} if std is None else {"std": std[:, :, 0]})

        found = {kind: self._by_name(case, sample, v) for kind, v in results(sample).items()}
        data = with_parameters(data, case, self.schema.inputs)
        meshes = with_predictions(data, flat, case, self.targets_of(case), found, novelty)
        if at is None:
            return meshes

        queries = query_points(at, case, flat).to(self.network.device)
        is_outside = self._is_outside(case, queries)[:, None]
        for kind, values in results(self.query_sample(case, x, queries)).items():
            values = self.at_queries(case, values[0], queries).masked_fill(is_outside, math.nan)
            for field, own in zip(
                self.schema.targets, by_field(values, self.schema.targets), strict=True
            ):
                if field.in_domain:
                    found[kind][field.name] = own.reshape(len(own), *field.shape)
        targets = [
            dataclasses.replace(f, support="nodes") if f.in_domain else f
            for f in self.schema.targets
            if f.patch is None
        ]
        return meshes | with_predictions(at, None, case, targets, found, novelty)

    def _by_name(self, case: Case, sample: Sample, values: Tensor) -> dict[str, Tensor]:
        parts = zip(self.schema.targets, by_target(sample, self.schema, values), strict=True)
        targets = self.targets_of(case)
        return {f.name: own.reshape(len(own), *f.shape) for f, (_, own) in parts if f in targets}

    def _is_outside(self, case: Case, queries: Tensor) -> Tensor:
        """A cloud, a surface or a curve has no inside to tell."""
        if case.walls is None or self.config.domain.cell_dim != self.schema.dim:
            return torch.zeros_like(queries[:, 0], dtype=torch.bool)
        low, high = self.config.options.get("body") or (
            self.config.domain.low,
            self.config.domain.high,
        )
        return depth_behind(case.walls, queries + case.origin) > _ON_WALL * math.dist(low, high)

    def _with_walls(self, sample: Sample, case: Case, nodal: Tensor) -> Sample:
        if not self.network.reads_walls:
            return sample
        if case.walls is None:
            raise ValueError(
                "this model reads the walls of a mesh, and a cloud has none. Give it the mesh, or "
                'train on clouds or with model="multiscale".'
            )
        return self.network.with_walls(sample, case.walls, case.at_wall_corners(nodal[:, 0]))
