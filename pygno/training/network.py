"""A model between the units of the data and its own. Stored weights rely on each scale here."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data

from pygno.models import BoundaryNO
from pygno.models.parts.walls import Body, Walls, wall_features, wall_offsets
from pygno.nn.geometry import Geometry
from pygno.ops.constants import constant
from pygno.ops.samples import domain_mean
from pygno.training.config import Config
from pygno.training.data.sample import PADDING, Sample
from pygno.training.data.schema import CASE
from pygno.training.links import linked, model_channels
from pygno.training.presets import CUSTOM, unit_box_options
from pygno.training.scaling import InputScaling


class Network:
    """Answers for samples, in float64, as a small change may ride on a large mean.

    The model sees the unit box and standardised values.

    Attributes:
        is_field: Whether the model is a neural field, which answers at any query.
        reads_volume: Whether it integrates over the domain, and so needs a mesh of it.
    """

    def __init__(self, config: Config, model: Any) -> None:
        self.config, self.schema, self.model = config, config.schema, model
        self.scaling, self._options = InputScaling(config), unit_box_options(config)
        self.is_field = config.model != CUSTOM and isinstance(model, BoundaryNO)
        self.reads_walls: bool = self._options.get("walls", False)
        self.reads_volume = not self.is_field or model.volume is not None

    @property
    def dtype(self) -> torch.dtype:
        return next(self.model.parameters()).real.dtype

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def with_walls(self, sample: Sample, walls: Walls, x: Tensor) -> Sample:
        """Adds the geometry to the rows of one case. ``x`` holds its inputs at the corners."""
        pos = self.in_unit_box(sample.pos).flatten(0, 1)
        offsets = wall_offsets(self.walls_in_unit_box(walls), pos, self._options["wall_spacing"])
        return sample._replace(
            offsets=offsets.unflatten(0, sample.pos.shape[:2]),
            spectrum=self.spectrum(walls, x).to(self.dtype).expand(len(sample.pos), -1),
        )

    def spectrum(self, walls: Walls, x: Tensor) -> Tensor:
        """What the model reads of the walls as a whole. It may be empty."""
        if not self.is_field:
            return x.new_zeros(0)
        with_state = torch.nn.functional.pad(x, (0, len(self.config.x.mean) - x.shape[-1]))
        return self.model.read_walls(self.walls_in_unit_box(walls), self.scaling(with_state))

    def prepare(self, sample: Sample) -> Geometry | None:
        """What a loader can work out ahead for :meth:`output`, on the CPU."""
        return self.model.prepare(*self._sources(sample)) if self.is_field else None

    def output(
        self, sample: Sample, x: Tensor, is_training: bool = False, geometry: Geometry | None = None
    ) -> Tensor:
        """All targets at all points, ``[b, n, c]``, from what the model reads there.

        Outside of training, which needs the gradient there, what cannot be negative is cut at zero.
        """
        loads = self.scaling.loads(x)
        out = linked(self.config, self.standardized_output(sample, x, geometry).double(), loads)
        if self.schema.is_series:
            out = out + x[..., -out.shape[-1] :]
        if is_training:
            return out
        is_positive = [flag for link in self.config.links for flag in link.is_positive]
        # The sign of a load is not to be cut off.
        is_cut = constant(is_positive, out).bool() & (out * loads.sign().prod(-1, True) < 0)
        return out.masked_fill(is_cut, 0)

    def standardized_output(
        self, sample: Sample, x: Tensor, geometry: Geometry | None = None
    ) -> Tensor:
        """The model's own output."""
        x, (pos, weight) = self.scaling(x).to(self.dtype), self._sources(sample)
        if self.is_field:
            return self.model.forward_dense(
                x, pos, weight, sample.offsets, sample.spectrum, geometry
            )
        widths = zip(self.schema.targets, model_channels(self.config), strict=True)
        is_scalar = [field.location == CASE for field, width in widths for _ in range(width)]
        out = self._on_clouds(sample, {"x": x, "pos": pos, "quad_weight": weight}, len(is_scalar))
        if any(is_scalar):  # It is the mean of its channel over the domain.
            out = domain_mean(out, weight)[:, None].where(constant(is_scalar, out).bool(), out)
        return out

    def unroll(
        self,
        sample: Sample,
        inputs: Tensor,
        state: Tensor,
        is_training: bool = False,
        geometry: Geometry | None = None,
    ) -> Tensor:
        """One step for each time of the inputs, ``[b, n, times, c]``."""
        states = []
        for now in inputs.unbind(2):
            x = torch.cat([now, state], -1)
            if inputs.shape[2] > 1 and torch.is_grad_enabled():
                state = checkpoint(
                    self.output, sample, x, is_training, geometry, use_reentrant=False
                )
            else:
                state = self.output(sample, x, is_training, geometry)
            states.append(state)
        return torch.stack(states, 2)

    def beside_truth(
        self, sample: Sample, is_training: bool = False, geometry: Geometry | None = None
    ) -> tuple[Tensor, Tensor]:
        """Both ``[b, n, times, c]``. A series is run from its first state."""
        if not self.schema.is_series:
            return self.output(sample, sample.x[:, :, 0], is_training, geometry).unsqueeze(
                2
            ), sample.y
        out = self.unroll(sample, sample.x[:, :, :-1], sample.y[:, :, 0], is_training, geometry)
        return out, sample.y[:, :, 1:]

    def place_features(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The coordinates that focus on the body, and the features of the nearest wall if any."""
        pos = self.in_unit_box(sample.pos)
        if not self.reads_walls:
            return 2 * pos - 1, sample.offsets
        body, spacing = (
            Body.around(self._options["body"], pos),
            self._options["wall_spacing"],
        )
        return body.compressed(pos), wall_features(pos, sample.offsets, body, spacing)

    def in_unit_box(self, pos: Tensor) -> Tensor:
        return (pos - constant(self.config.domain.low, pos)) / max(self.config.domain.size)

    def walls_in_unit_box(self, walls: Walls) -> Walls:
        return walls._replace(corners=self.in_unit_box(walls.corners))

    def _sources(self, sample: Sample) -> tuple[Tensor, Tensor]:
        domain = self.config.domain
        return self.in_unit_box(sample.pos), sample.source_weight * (
            domain.fill / domain.measure[1]
        )

    def _on_clouds(self, sample: Sample, values: dict[str, Tensor], channels: int) -> Tensor:
        """Calls a model of ``Data`` on the rows of a sample, less their padding."""
        if self.reads_walls:
            values["body_pos"], values["wall_features"] = self.place_features(sample)
        is_point, is_custom = sample.location != PADDING, self.config.model == CUSTOM
        if len(is_point) == 1 and not is_custom:  # A mesh may be too large to copy.
            return self.model(Data.from_dict({key: v[0] for key, v in values.items()}))[None]
        data = Data.from_dict({key: v[is_point] for key, v in values.items()})
        if is_custom:
            data = data.apply(lambda value: value.to(self.dtype))
        out = self.model(data.update({"batch": is_point.nonzero()[:, 0]}))
        if not isinstance(out, Tensor) or out.shape != (int(is_point.sum()), channels):
            found = list(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise ValueError(
                f"the model's forward(data) must give [{int(is_point.sum())}, {channels}], with "
                f"out_channels for each point, and it gave {found}."
            )
        return out.new_zeros(*is_point.shape, channels).index_put((is_point,), out)
