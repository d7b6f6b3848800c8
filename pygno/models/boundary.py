"""An operator that reads the walls and the parameters of a case, and answers at any point."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.checks import Bounds, check_box, check_choice, check_count, check_positive
from pygno.models.multiscale import MultiScaleGNO
from pygno.models.parts.call import input_of, points_of, samples_of, sources_of
from pygno.models.parts.shape_code import ShapeCode, fit_shape_code, refit_shape_code
from pygno.models.parts.walls import (
    MODES,
    Body,
    Walls,
    at_corners,
    wall_features,
    wall_offsets,
    wall_spectrum,
    walls_of,
)
from pygno.nn import Interpolate
from pygno.nn.base import masked_at_zero_weight, reset_children
from pygno.nn.field import PositionReader, perceptron
from pygno.nn.geometry import Geometry
from pygno.ops.chunking import chunks_of
from pygno.ops.constants import columns, constant
from pygno.ops.graph.geometry import Period
from pygno.ops.modulated_mlp import ModulatedMlp, modulated_mlp
from pygno.ops.samples import domain_mean

_CONDITION = 24  # width of the vector that stands for a whole case
_GAIN = 3  # of the logarithm of the output's amplitude, whose inputs are small


class BoundaryNO(PositionReader):
    r"""A neural field that is conditioned on a case's walls and parameters. The default model.

    The answer at :math:`y` is :math:`N(y, d(y), v(y);\, c, p)`, for a residual MLP :math:`N` whose
    blocks are scaled and shifted by :math:`c` and :math:`p`:

    - :math:`d` is the distance and direction from the walls, and the point of the wall there.
    - :math:`c`, the shape code, holds the principal components of the walls' spectrum: the
      integrals of 1, the normal and the wall inputs against cosines. :meth:`fit` finds them.
    - :math:`p` holds the parameters of the case.
    - :math:`v` is the output of a :class:`MultiScaleGNO` on the other inputs, the fields. Without
      fields there is none, and an answer depends on neither the inner nodes nor the other queries.

    The walls of a surface or a curve are its own cells.

    Args:
        in_channels: The width of ``data.x``. With 0, only the geometry is read.
        out_channels: The channels of the output.
        dim: The number of coordinates. The defaults suit the unit box.
        channels: The hidden width.
        depth: The residual blocks.
        walls: Whether to read the walls. A cloud or a periodic domain has none.
        components: The most in the shape code. With 0, the spectrum is not read.
        amplify: Whether the output is also linear in the parameters, and has an amplitude that is
            exponential in them and in the code. Loads and sizes act so.
        body: The lower and upper corners of the box around what matters, such as a wing in its
            far field. Coordinates are nearly linear within it, and logarithmic outside.
        wall_spacing: The thinnest layer at a wall that the model is to resolve.
        case_inputs: The columns of ``data.x`` that are parameters. Only their mean is read.
        wall_inputs: The columns that are read on the walls alone, such as a load or a patch's mask.
        case_outputs: The columns of the output that have one value for a whole case, such as lift.
        latent: The channels of :math:`v`, and the most that its encoder has within.
        cell_size, levels, modes, size, hidden: As in :class:`MultiScaleGNO`.
        period, encoding: As in :class:`TransformerNO`.
    """

    code_mean: Tensor
    code_basis: Tensor
    code_range: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        *,
        channels: int = 64,
        depth: int = 4,
        walls: bool = True,
        components: int = 32,
        amplify: bool = True,
        body: Bounds = (0.0, 1.0),
        wall_spacing: float = 0.01,
        case_inputs: Sequence[int] = (),
        wall_inputs: Sequence[int] = (),
        case_outputs: Sequence[int] = (),
        latent: int = 32,
        cell_size: float | None = None,
        levels: int = 2,
        modes: int | Sequence[int] | None = None,
        size: float | Sequence[float] = 1.0,
        hidden: Sequence[int] = (16,),
        period: Period = None,
        encoding: nn.Module | None = None,
    ) -> None:
        super().__init__(dim, period, encoding)
        self.in_channels = check_count(in_channels, "in_channels", 0)
        self.out_channels = check_count(out_channels, "out_channels")
        self.walls = check_choice(walls, (False, True), "walls")
        if walls and (dim > 3 or any(self.coordinates.period)):
            raise ValueError("with a period, or over three coordinates, pass walls=False.")
        self.components = check_count(components, "components", 0) * walls
        if wall_inputs and not self.components:
            raise ValueError("wall_inputs need walls=True, and components above 0.")
        self._box = [corner.tolist() for corner in check_box(body, dim, "body")]
        self.wall_spacing = check_positive(wall_spacing, "wall_spacing")
        self.case_inputs, self.wall_inputs = list(case_inputs), list(wall_inputs)
        self.case_outputs = _columns(case_outputs, out_channels, "case_outputs")
        named = _columns([*case_inputs, *wall_inputs], in_channels, "case_inputs and wall_inputs")
        self.field_inputs = [k for k in range(in_channels) if k not in named]

        channels, depth = check_count(channels, "channels"), check_count(depth, "depth")
        self.volume, latent = None, check_count(latent, "latent")
        if self.field_inputs or not walls:
            self.volume = MultiScaleGNO(
                len(self.field_inputs) + len(case_inputs) + (2 + dim) * walls,
                latent,
                dim,
                channels=min(channels, latent),
                cell_size=cell_size,
                levels=levels,
                modes=modes,
                size=size,
                hidden=hidden,
                skip=True,
                period=period,
                encoding=self.encoding,
            )
        self.radius = self.volume and self.volume.radius
        self.modes = self.volume and self.volume.modes
        latent = latent if self.volume else 0

        spectrum = MODES**dim * (1 + dim + len(wall_inputs)) if self.components else 0
        code = max(self.components, 1)  # A layer needs an input, if only a zero.
        self.register_buffer("code_mean", torch.zeros(spectrum))
        self.register_buffer("code_basis", torch.randn(spectrum, code) / math.sqrt(1 + spectrum))
        self.register_buffer("code_range", torch.ones(code))
        self.condition = perceptron([code + len(case_inputs), channels, _CONDITION])
        self.lift = nn.Linear(self._encoded + (2 + 2 * dim) * walls + latent, channels)
        self.blocks = nn.ModuleList(
            _Modulated(channels, perceptron([channels] * 3)) for _ in range(depth)
        )
        self.project = _Modulated(channels, nn.Linear(channels, out_channels))
        self.head = None
        if case_outputs:
            self.head = perceptron([_CONDITION + latent, channels, len(case_outputs)])
        self.gain = self.slopes = None
        if check_choice(amplify, (False, True), "amplify"):
            self.gain = _Zeroed(code + len(case_inputs), out_channels, bias=False)
            if case_inputs:
                self.slopes = _Zeroed(channels, len(case_inputs) * out_channels)

    def reset_parameters(self) -> None:
        """Draw all parameters again."""
        reset_children(self)

    def forward(
        self, data: Data, query_pos: Tensor | None = None, query_batch: Tensor | None = None
    ) -> Tensor:
        """Apply the operator.

        Args:
            data: A ``Data`` or ``Batch`` with ``x``, ``pos``, ``quad_weight`` and the cells.
            query_pos: Where to answer, ``[m, dim]``, if not at ``data.pos``.
            query_batch: The sample of each query, sorted, if ``data`` holds several.

        Returns:
            The output, ``[m, out_channels]``.
        """
        sources_of(data, self.dim, query_pos, query_batch)
        samples = samples_of(data, query_pos, query_batch)
        return torch.cat([self._on_sample(*sample) for sample in samples])

    @torch.no_grad()
    def fit(self, samples: Iterable[Data]) -> "BoundaryNO":
        """Finds the ways in which the walls of the training samples differ. Call it first.

        Without it the model reads a random projection of the spectrum, and learns more slowly.
        """
        spectra = [self.read_walls(*self._walls_and_values(data)) for data in samples]
        return self.fit_spectra(torch.stack(spectra))

    def fit_spectra(self, spectra: Tensor) -> "BoundaryNO":
        """:meth:`fit`, for the rows that :meth:`read_walls` gave."""
        mean, basis, amplitude = fit_shape_code(spectra, self.components)
        self.code_mean.copy_(mean)
        self.code_basis.zero_()[:, : len(amplitude)] = basis
        self.code_range.zero_()[: len(amplitude)] = amplitude
        return self

    @torch.no_grad()
    def refit_spectra(self, spectra: Tensor) -> None:
        """:meth:`fit_spectra` for a trained model, whose answers change as little as they can."""
        buffers, old = (self.code_mean, self.code_basis, self.code_range), self._code(spectra)
        for buffer, value in zip(
            buffers, refit_shape_code(ShapeCode(*buffers), spectra), strict=True
        ):
            buffer.copy_(value)
        new = self._code(spectra)
        (changed,) = ((new - old).abs().amax(0) > 1e-4).nonzero(as_tuple=True)
        # The weights that read a former component now read its best fit by the new ones.
        with_one = nn.functional.pad(new[:, changed], (0, 1), value=1)
        fit = torch.linalg.pinv(with_one, rtol=1e-3) @ old[:, changed]
        layers: list[Any] = [self.condition[0], self.gain]
        for layer in filter(None, layers):
            weight = layer.weight[:, changed] @ fit.T
            layer.weight[:, changed] = weight[:, :-1]
            if layer.bias is not None:
                layer.bias += weight[:, -1]

    def case_weights(self) -> list[Tensor]:
        """The matrices through which the blocks depend on the shape and the parameters.

        Cases are few and points are many, so these are the weights to decay.
        """
        films = [m for m in self.modules() if isinstance(m, _Modulated)]
        layers = [self.condition, *(m.scale for m in films), *(m.shift for m in films)]
        return [p for layer in layers for p in layer.parameters() if p.dim() == 2]

    def read_walls(self, walls: Walls, x: Tensor) -> Tensor:
        """The spectrum of one sample, from all its inputs at the walls' corners."""
        if not self.components:
            return walls.corners.new_zeros(0)
        return wall_spectrum(walls, x[..., self.wall_inputs], self._body(walls.corners))

    def prepare(self, pos: Tensor, quad_weight: Tensor) -> Geometry | None:
        """The volume encoder's clouds and graphs, so that :meth:`forward_dense` need not wait."""
        if self.volume is None:
            return None
        self.volume._prepare(geometry := _as_cloud(pos, quad_weight))
        return geometry

    def forward_dense(
        self,
        x: Tensor,
        pos: Tensor,
        quad_weight: Tensor,
        offsets: Tensor,
        spectrum: Tensor,
        geometry: Geometry | None = None,
    ) -> Tensor:
        """The learned part, for ``b`` samples of ``n`` points each. Queries have no weight.

        Args:
            x, pos, quad_weight: ``[b, n, in_channels]``, ``[b, n, dim]`` and ``[b, n]``.
            offsets: What :func:`wall_offsets` gives for the points, ``[b, n, 1 + dim]``.
            spectrum: What :meth:`read_walls` gives for each sample.
            geometry: What :meth:`prepare` gave for these points.
        """
        parameters = domain_mean(columns(x, self.case_inputs), quad_weight)
        case = torch.cat([self._code(spectrum), parameters], 1)
        condition = self.condition(case)

        if self.walls:
            offsets = wall_features(pos, offsets, self._body(pos), self.wall_spacing)
        local = offsets.to(x.dtype)
        overall = condition
        if self.volume is not None:
            everywhere = parameters[:, None].expand(-1, x.shape[1], -1)
            from_wall = local[..., : 2 + self.dim]
            values = torch.cat([columns(x, self.field_inputs), everywhere, from_wall], 2)
            values = masked_at_zero_weight(values, quad_weight).flatten(0, 1)
            latent = self.volume._on_points(values, geometry or _as_cloud(pos, quad_weight))
            latent = latent.unflatten(0, x.shape[:2])
            local = torch.cat([local, latent], 2)
            if self.head is not None:
                overall = torch.cat([condition, domain_mean(latent, quad_weight)], 1)

        layers = self._layers(case, condition)
        runs = chunks_of([pos, local], 1)
        out = torch.cat([modulated_mlp(ModulatedMlp(self._query(*r), *layers)) for r in runs], 1)
        if self.head is None:
            return out
        numbers = self.head(overall)[:, None].to(out.dtype).expand(-1, out.shape[1], -1)
        return out.index_copy(2, constant(self.case_outputs, out, torch.long), numbers)

    def _on_sample(self, data: Data, query_pos: Tensor | None) -> Tensor:
        x, pos, weight = self._values(data), data.pos, data.quad_weight
        if query_pos is not None:
            at_queries = x.new_zeros(len(query_pos), x.shape[1])
            if self.field_inputs:
                interpolate = Interpolate(x.shape[1], method="barycentric")
                at_queries = interpolate(x, (pos, query_pos), weight, mesh=data)
            x, pos = torch.cat([x, at_queries]), torch.cat([pos, query_pos])
            weight = nn.functional.pad(weight, (0, len(query_pos)))
        offsets, spectrum = pos[:, :0], pos.new_zeros(0)
        if self.walls:
            walls, values = self._walls_and_values(data)
            offsets = wall_offsets(walls, pos, self.wall_spacing)
            spectrum = self.read_walls(walls, values)
        out = self.forward_dense(x[None], pos[None], weight[None], offsets[None], spectrum[None])[0]
        return out if query_pos is None else out[len(data.pos) :]

    def _code(self, spectrum: Tensor) -> Tensor:
        centered = (spectrum - self.code_mean).to(self._dtype)
        return self.code_range * (centered @ self.code_basis).tanh()

    def _values(self, data: Data) -> Tensor:
        if self.in_channels:
            return input_of(data, self.in_channels, self._dtype)
        return data.pos[:, :0].to(self._dtype)

    def _walls_and_values(self, data: Data) -> tuple[Walls, Tensor]:
        if (walls := walls_of(data)) is None:
            raise ValueError("data is a cloud, and has no walls. Give a mesh, or pass walls=False.")
        return walls, at_corners(self._values(data), walls, data)

    def _query(self, pos: Tensor, local: Tensor) -> Tensor:
        if not any(self.coordinates.period):
            pos = self._body(pos).compressed(pos) / 2
        features = self._features(pos.flatten(0, 1), local.dtype).unflatten(0, pos.shape[:2])
        return torch.cat([features, local], 2)

    def _layers(self, case: Tensor, condition: Tensor) -> list[Tensor]:
        """The weights of the network of the query, in the order of ``ModulatedMlp``."""
        blocks: list[Any] = [*self.blocks]
        weight, bias = _in_pairs([(b.scale, b.shift) for b in [*blocks, self.project]])
        film = nn.functional.linear(condition, weight.flatten(0, 2), bias.flatten())
        film = film.unflatten(1, bias.shape) + constant([[1], [0]], film)
        film, (scale, shift) = film[:, :-1], film[:, -1, :, None].unbind(1)

        last: Any = self.project.inner
        weight, bias = last.weight, last.bias
        if self.slopes is not None:
            parameters = case[:, -len(self.case_inputs) :] / 2
            weight = weight + (parameters @ self.slopes.weight.view(-1, weight.numel())).view(
                -1, *weight.shape
            )
            bias = bias + parameters @ self.slopes.bias.view(-1, len(bias))
        weight, bias = weight * scale, bias + (weight * shift).sum(2)
        if self.gain is not None:
            gain = (_GAIN * self.gain(case)).exp()
            weight, bias = gain[..., None] * weight, gain * bias
        hidden = _in_pairs([(block.inner[0], block.inner[2]) for block in blocks])
        return [film, self.lift.weight, self.lift.bias, *hidden, weight, bias]

    def _body(self, like: Tensor) -> Body:
        return Body.around(self._box, like)

    @property
    def _dtype(self) -> torch.dtype:
        return self.lift.weight.dtype


class _Modulated(nn.Module):
    """The weights of a layer or block, and of the scale and shift of its input (FiLM)."""

    def __init__(self, channels: int, inner: nn.Module) -> None:
        super().__init__()
        self.scale, self.shift = nn.Linear(_CONDITION, channels), nn.Linear(_CONDITION, channels)
        self.inner = inner


class _Zeroed(nn.Linear):
    """A layer that has no effect until the data asks for one."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def _as_cloud(pos: Tensor, quad_weight: Tensor) -> Geometry:
    batch = torch.arange(len(pos), device=pos.device).repeat_interleave(pos.shape[1])
    return points_of(pos.flatten(0, 1), quad_weight.flatten().double(), batch)


def _in_pairs(pairs: list[tuple[nn.Linear, nn.Linear]]) -> list[Tensor]:
    """Their weights, ``[pairs, 2, outputs, inputs]``, and their biases."""
    layers = [layer for pair in pairs for layer in pair]
    parts = [layer.weight for layer in layers], [layer.bias for layer in layers]
    return [torch.stack([*part]).unflatten(0, (-1, 2)) for part in parts]


def _columns(numbers: Sequence[int], count: int, name: str) -> list[int]:
    if len({*numbers} & {*range(count)}) < len(numbers):
        raise ValueError(f"{name} must be distinct columns from 0 to {count - 1}, not {numbers}.")
    return list(numbers)
