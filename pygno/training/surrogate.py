"""A model together with the names, units and extent of the data that it was trained on."""

import copy
import warnings

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data

from pygno.data import point_field_key
from pygno.models.call import check_data, check_queries
from pygno.nn import Interpolate
from pygno.nn.layer import check_count
from pygno.ops import ranks
from pygno.ops.backend import floating_dtype
from pygno.training.config import Config, channels
from pygno.training.doubts import doubts
from pygno.training.fields import by_field, columns, has_field, true_pos
from pygno.training.presets import build
from pygno.transforms.attributes import weight_of


class Surrogate(nn.Module):
    """A trained operator that reads and answers in the units of its data.

    :func:`pygno.training.train` and :func:`pygno.load_model` return one. If it was trained on time
    series, it also reads the targets, and answers with their values one step later.

    Attributes:
        model: The model from :mod:`pygno.models`, which sees the unit box and standardised values.
        inputs, targets: The names of the fields.
        in_channels, out_channels, dim: As a model has them.
        time_step: The time that one step stands for, if the training data gave it.
        radius: The model's smallest radius in the units of the data, or None if it has none.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self.model = config, build(config)
        self.inputs = [field.name for field in config.inputs]
        self.targets = [field.name for field in config.targets]
        self.in_channels, self.out_channels = channels(config.reads), channels(config.targets)
        self.dim, radius = self.model.dim, self.model.radius
        self.time_step = config.domain.time_step
        self.radius = radius and radius * max(config.domain.size)

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """The targets side by side, ``[m, out_channels]``, in the dtype of ``data.pos``.

        Args:
            data: A ``Data`` or ``Batch``. Its ``x`` holds the inputs side by side. Without ``x``
                they are taken from its fields.
            query_pos: Where to answer, if not at the nodes. The answer is interpolated linearly,
                and outside the mesh is that of its nearest point.
            query_batch: The sample of each query, sorted, if ``data`` holds several.
        """
        check_data(data, self.dim)
        check_queries(data, query_pos, query_batch)
        out = self._answer(self._x(data), data).to(floating_dtype(data.pos))
        if query_pos is None:
            return out
        batch = None if data.batch is None or query_batch is None else (data.batch, query_batch)
        interpolate = Interpolate(self.out_channels, method="barycentric")
        return interpolate(out, (data.pos, query_pos), data.quad_weight, batch, mesh=data)

    def rollout(self, data: Data, steps: int) -> Tensor:
        """The targets after each of some time steps, ``[n, steps, out_channels]``.

        The inputs stay as they are. The backward pass computes each step again, so it needs
        about the memory of one.
        """
        if not self._config.is_series:
            raise ValueError("this model takes no time steps. Train one with rollout=.")
        check_data(data, self.dim)
        inputs, state = self._x(data).tensor_split([-self.out_channels], -1)
        inputs = inputs.unsqueeze(1).expand(-1, check_count(steps, "steps"), -1)
        return self._unroll(inputs, state, data).to(floating_dtype(data.pos))

    @torch.no_grad()
    def predict(self, data: Data, *, steps: int | None = None) -> Data:
        """A copy of one mesh, with a field ``<target>_pred`` for each target.

        It warns if the mesh lies outside the trained domain, is too coarse for the radius, or has
        inputs far outside the trained range.

        Args:
            data: The mesh. Its fields are read, or its ``x`` if it lacks any of them.
            steps: How many time steps to go on, if the model takes any. By default one.
        """
        check_data(data, self.dim)
        ranks.refuse("predict", "Call the model itself on each part, and gather the results.")
        if data.batch is not None:
            raise TypeError("predict takes one mesh. Call the model itself on a Batch.")
        result, data = copy.copy(data), copy.copy(data).to(next(self.parameters()).device)
        if all(field.computed or has_field(data, field.name) for field in self._config.reads):
            data.x = columns(data, self._config.reads)[:, 0]
        data.x = self._x(data)
        for doubt in doubts(self._config, self.radius, true_pos(data), data.quad_weight, data.x):
            warnings.warn(doubt, stacklevel=3)
        out = self(data) if steps is None else self.rollout(data, steps)[:, -1]
        fields = by_field(out.to(result.pos.device), self._config.targets)
        return result.update({point_field_key(f"{name}_pred"): v for name, v in fields.items()})

    def _x(self, data: Data) -> Tensor:
        if data.x is None or not self.in_channels:
            return columns(data, self._config.reads)[:, 0]
        x = data.x[:, None] if data.x.dim() == 1 else data.x
        if x.shape != (len(data.pos), self.in_channels):
            raise ValueError(
                f"data.x must be {[len(data.pos), self.in_channels]}, the columns of "
                f"{[field.name for field in self._config.reads]}, not {list(data.x.shape)}. "
                "Delete it to have them taken from the fields."
            )
        return x.double()

    def _answer(self, x: Tensor, data: Data) -> Tensor:
        """In float64, as a small change may ride on a large mean."""
        mean, std = x.new_tensor([self._config.y.mean, self._config.y.std])
        out = mean + std * self._standard_answer(x, data)
        return out + x[:, -self.out_channels :] if self._config.is_series else out

    def _standard_answer(self, x: Tensor, data: Data) -> Tensor:
        """The model's own output. Stored weights rely on each of these scales."""
        config, domain = self._config, self._config.domain
        mean, std = x.new_tensor([config.x.mean, config.x.std])
        scaled = Data(
            ((x - mean) / std.where(std > 0, 1)).to(self.model._dtype),
            pos=(true_pos(data) - x.new_tensor(domain.low)) / max(domain.size),
            quad_weight=weight_of(data).double() * (domain.fill / domain.measure[1]),
            batch=data.batch,
        )
        return self.model(scaled)

    def _unroll(self, inputs: Tensor, state: Tensor, data: Data) -> Tensor:
        """One step for each time of the inputs, ``[n, times, c]``."""
        states = []
        for now in inputs.unbind(1):
            x = torch.cat([now, state], -1)
            if inputs.shape[1] > 1 and torch.is_grad_enabled():
                state = checkpoint(self._answer, x, data, use_reentrant=False)
            else:
                state = self._answer(x, data)
            states.append(state)
        return torch.stack(states, 1)

    def _beside_truth(self, data: Data) -> tuple[Tensor, Tensor]:
        """For examples, both ``[n, times, c]``. A series is run from its first state."""
        if not self._config.is_series:
            return self._answer(data.x[:, 0], data).unsqueeze(1), data.y
        return self._unroll(data.x[:, :-1], data.y[:, 0], data), data.y[:, 1:]

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, targets={self.targets}"
