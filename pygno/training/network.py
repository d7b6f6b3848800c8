"""A model between the units of the data and its own. Stored weights rely on each scale here."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data

from pygno.models import BoundaryNO
from pygno.models.boundary import domain_mean
from pygno.models.walls import Walls, wall_offsets
from pygno.training.config import Config
from pygno.training.data.sample import PADDING, Sample
from pygno.training.data.schema import CASE, by_field, channels
from pygno.training.links import linked, model_channels


class Network:
    """Answers for samples, in float64, as a small change may ride on a large mean.

    The model sees the unit box and standardised values.
    """

    def __init__(self, config: Config, model: Any) -> None:
        self.config, self.schema, self.model = config, config.schema, model
        self.reads_walls = isinstance(model, BoundaryNO) and model.walls
        self.reads_volume = not isinstance(model, BoundaryNO) or model.volume is not None

    def with_walls(self, sample: Sample, walls: Walls, x: Tensor) -> Sample:
        """Adds the geometry to the rows of one case. ``x`` holds its inputs at the corners."""
        walls = walls._replace(corners=self._in_unit_box(walls.corners))
        pos = self._in_unit_box(sample.pos).flatten(0, 1)
        offsets = wall_offsets(walls, pos, self.model.wall_spacing)
        spectrum = self.model.read_walls(walls, self.standardized(x))
        return sample._replace(
            offsets=offsets.unflatten(0, sample.pos.shape[:2]),
            spectrum=spectrum.to(self.model._dtype).expand(len(sample.pos), -1),
        )

    def answer(self, sample: Sample, x: Tensor, is_training: bool = False) -> Tensor:
        """All targets at all points, ``[b, n, c]``, from what the model reads there.

        Outside of training, which needs the gradient there, what cannot be negative is cut at zero.
        """
        statistics, columns = self.config.x, self.schema.linear_columns
        usual = [math.hypot(statistics.mean[k], statistics.std[k]) for k in columns]
        loads = x[..., columns] / x.new_tensor(usual) / math.sqrt(max(1, len(columns)))
        out = linked(self.config, self.standard_answer(sample, x).double(), loads)
        if self.schema.is_series:
            out = out + x[..., -out.shape[-1] :]
        if is_training:
            return out
        is_positive = [flag for link in self.config.links for flag in link.is_positive]
        # The sign of a load is not to be cut off.
        is_cut = out.new_tensor(is_positive).bool() & (out * loads.sign().prod(-1, True) < 0)
        return out.masked_fill(is_cut, 0)

    def standard_answer(self, sample: Sample, x: Tensor) -> Tensor:
        """The model's own output."""
        domain = self.config.domain
        x, pos = self.standardized(x).to(self.model._dtype), self._in_unit_box(sample.pos)
        weight = sample.source_weight * (domain.fill / domain.measure[1])
        if isinstance(self.model, BoundaryNO):
            return self.model.answer(x, pos, weight, sample.offsets, sample.spectrum)
        if len(x) == 1:
            out = self.model(Data(x[0], pos=pos[0], quad_weight=weight[0]))[None]
        else:
            is_point = sample.location != PADDING
            cloud = Data(x[is_point], pos=pos[is_point], quad_weight=weight[is_point])
            out = self.model(cloud.update({"batch": is_point.nonzero()[:, 0]}))
            out = out.new_zeros(*is_point.shape, out.shape[1]).index_put((is_point,), out)
        widths = zip(self.schema.targets, model_channels(self.config), strict=True)
        is_scalar = [field.location == CASE for field, width in widths for _ in range(width)]
        if any(is_scalar):  # It is the mean of its channel over the domain.
            out = domain_mean(out, weight)[:, None].where(out.new_tensor(is_scalar).bool(), out)
        return out

    def unroll(
        self, sample: Sample, inputs: Tensor, state: Tensor, is_training: bool = False
    ) -> Tensor:
        """One step for each time of the inputs, ``[b, n, times, c]``."""
        states = []
        for now in inputs.unbind(2):
            x = torch.cat([now, state], -1)
            if inputs.shape[2] > 1 and torch.is_grad_enabled():
                state = checkpoint(self.answer, sample, x, is_training, use_reentrant=False)
            else:
                state = self.answer(sample, x, is_training)
            states.append(state)
        return torch.stack(states, 2)

    def beside_truth(self, sample: Sample, is_training: bool = False) -> tuple[Tensor, Tensor]:
        """Both ``[b, n, times, c]``. A series is run from its first state."""
        if not self.schema.is_series:
            return self.answer(sample, sample.x[:, :, 0], is_training).unsqueeze(2), sample.y
        out = self.unroll(sample, sample.x[:, :, :-1], sample.y[:, :, 0], is_training)
        return out, sample.y[:, :, 1:]

    def standardized(self, x: Tensor) -> Tensor:
        """The columns of the inputs, or of all that is read. A label becomes one-hot.

        The model is not shown those in which the targets are linear.
        """
        statistics, schema = self.config.x, self.schema
        fields = schema.inputs if x.shape[-1] == channels(schema.inputs) else schema.reads
        rows = x.new_tensor([statistics.mean, statistics.std, statistics.least, statistics.most])
        parts = [x[..., :0]]
        for field, value, (mean, std, *extremes) in zip(
            fields, by_field(x, fields), by_field(rows[:, : x.shape[-1]], fields), strict=True
        ):
            if field.role == "linear":
                continue
            if field.is_logarithmic:  # As if uniform in the logarithm. Zero stays finite.
                value, low, high = ((2 * v / extremes[0]).asinh() for v in (value, *extremes))
                mean, std = (low + high) / 2, (high - low) / math.sqrt(12)
            elif field.labels is not None:
                parts.append((value.round() == torch.arange(len(field.labels)).to(x)).double())
                continue
            elif field.role == "wall" and field.patch is None:  # Zero marks where it is absent.
                mean, std = 0 * mean, torch.stack(extremes).abs().amax(0)
            parts.append((value - mean) / std.where(std > 0, 1))
        return torch.cat(parts, -1)

    def _in_unit_box(self, pos: Tensor) -> Tensor:
        return (pos - pos.new_tensor(self.config.domain.low)) / max(self.config.domain.size)
