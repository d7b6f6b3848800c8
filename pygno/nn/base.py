"""What all layers share."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from pygno.checks import check_count, check_weights
from pygno.nn.geometry import Geometry, geometry_of
from pygno.ops.backends.tracing import is_eager
from pygno.ops.dtypes import accumulation_dtype
from pygno.ops.graph.geometry import Balls, Points, make_balls, split
from pygno.ops.samples import Samples


class Layer(torch.nn.Module):
    """The base class of layers, called as ``layer(x, pos, quad_weight, batch, edge_index)``.

    A subclass defines ``forward`` with those arguments, of which the last two default to None. For
    an integral over a ball, :class:`BallLayer` does most of the work.

    Args:
        in_channels, out_channels: The channels of the input and of the output.

    Attributes:
        takes_pairs: Whether ``pos``, ``batch`` and ``x`` may each be a pair ``(source, query)``,
            so that the layer can be queried at other points. A class that defines ``forward`` sets
            it, or it is False. The refinement study can then use finer meshes.
    """

    takes_pairs: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        owner = next(base for base in cls.__mro__ if {"forward", "takes_pairs"} & {*vars(base)})
        cls.takes_pairs = vars(owner).get("takes_pairs", False)

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.in_channels = check_count(in_channels, "in_channels")
        self.out_channels = check_count(out_channels, "out_channels")

    def reset_parameters(self) -> None:
        """Draws the parameters of the submodules again. Extend it for any of the layer's own."""
        reset_children(self)

    def prepare(self, geometry: Geometry) -> dict[str, Any]:
        """Does the work that needs only the points, and gives the keywords for ``forward``.

        A model calls it before each ``forward``. Keep the work in ``geometry.shared``, and other
        layers on the same points need not repeat it. By default a ``forward`` that has the keyword
        ``geometry`` is given it.
        """
        return self._accepted(geometry=geometry)

    def _accepted(self, **keywords: Any) -> dict[str, Any]:
        """The keywords that ``forward`` takes, which a user may have replaced.

        ``geometry`` stands in for ``edge_index``, so it must be asked for by name.
        """
        code = getattr(self.forward, "__code__", None)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        takes_any = not code or code.co_flags & inspect.CO_VARKEYWORDS
        return {k: v for k, v in keywords.items() if k in names or (takes_any and k != "geometry")}

    def _check_values(self, x: Any, pos: Tensor, channels: int | None = None) -> None:
        """Check that ``x`` holds this layer's input at the points ``pos``."""
        channels = channels or self.in_channels
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"x must be a floating-point tensor, not {getattr(x, 'dtype', x)}.")
        if x.shape[-2:] != (len(pos), channels) or x.device != pos.device:
            raise ValueError(
                f"x must be [..., {len(pos)}, {channels}] on {pos.device}: a row for each "
                f"point of pos and a column for each channel. It is {list(x.shape)} on {x.device}."
            )
        for parameter in self.parameters():
            is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
            dtype = parameter.real.dtype if parameter.is_complex() else parameter.dtype
            if parameter.device != x.device or (dtype != x.dtype and not is_cast):
                raise TypeError(
                    f"x is {x.dtype} on {x.device}, but the layer is {parameter.dtype} on "
                    f"{parameter.device}. Convert one of them with .to()."
                )
            break

    def _source_values(self, x: Points, balls: Balls) -> Tensor:
        values = split(x, "x")[0]
        self._check_values(values, balls.source_pos)
        return values

    def _query_values(self, x: Points, balls: Balls) -> Tensor:
        source, values = split(x, "x")
        if values is None or (isinstance(x, Tensor) and balls.query_pos is not balls.source_pos):
            raise ValueError("this layer reads x at the queries too. Pass x=(source, query).")
        self._check_values(values, balls.query_pos)
        if values.shape[:-2] != source.shape[:-2]:
            raise ValueError(
                f"x holds {list(source.shape[:-2])} functions at the sources but "
                f"{list(values.shape[:-2])} at the queries. They must agree."
            )
        return values

    def _values(self, x: Points, balls: Balls, quad_weight: Tensor) -> tuple[Tensor, Tensor]:
        """The values at the sources and at the queries: one tensor if these are the same."""
        source = masked_at_zero_weight(self._source_values(x, balls), quad_weight)
        if isinstance(x, Tensor) and balls.query_pos is balls.source_pos:
            return source, source
        return source, self._query_values(x, balls)


class GlobalLayer(Layer):
    """A layer that integrates over whole samples, and so needs no graph."""

    takes_pairs = True

    def forward(
        self,
        x: Points,
        pos: Points,
        quad_weight: Tensor,
        batch: Points | None = None,
        edge_index: Tensor | None = None,
        *,
        geometry: Geometry | None = None,
    ) -> Tensor:
        """Answer at each query from all the sources of its sample.

        Args:
            x: The function's values ``[..., n, c]``, or a pair ``(source, query)``.
            pos: The coordinates ``[n, d]``, or ``(source, query)`` to answer at other points.
            quad_weight: The sources' quadrature weights, ``[n]``.
            batch: The sample of each point, sorted; a pair if ``pos`` is one.
            edge_index: Ignored.
            geometry: As from :meth:`prepare`.

        Returns:
            The output at the ``m`` queries, ``[..., m, c]``.
        """
        return self._evaluate(x, *whole_samples(geometry_of(pos, quad_weight, batch, geometry)))

    def _evaluate(self, x: Points, balls: Balls, samples: Samples) -> Tensor:
        raise NotImplementedError


def whole_samples(geometry: Geometry) -> tuple[Balls, Samples]:
    def checked() -> tuple[Balls, Samples]:
        balls = make_balls(geometry.pos, None, None)
        weight = check_weights(geometry.quad_weight, balls.source_pos)
        return balls, Samples(balls, weight, geometry.batch)

    return geometry.shared("pygno samples", checked)


class WideBuffers(torch.nn.Module):
    """A module whose buffers stay in float32 when it is cast to half precision."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self.get_buffer(name)
            if new.is_floating_point() and new.dtype != accumulation_dtype(new):
                setattr(self, name, old.to(new.device, accumulation_dtype(new)))
        return self


def reset_children(module: torch.nn.Module) -> None:
    """A child that can reset itself does, and the others are searched."""
    for child in module.children():
        getattr(child, "reset_parameters", lambda child=child: reset_children(child))()


def masked_at_zero_weight(x: Tensor, quad_weight: Tensor) -> Tensor:
    """Solvers leave NaN, or a huge number, where no cell is. Zero times that is not zero."""
    if x.is_cpu and is_eager(x) and quad_weight.all():
        return x  # On a GPU, asking whether any weight is zero would wait for the device.
    is_value = torch.linalg.vector_norm(x.detach(), dim=-1, dtype=accumulation_dtype(x)) < 1e15
    return x.masked_fill(((quad_weight == 0) & ~is_value).unsqueeze(-1), 0)
