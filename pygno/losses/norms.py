"""Distances in Lebesgue and Sobolev norms: equations 20 and 21 of Berner et al."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.calculus import Derivatives, Stencils, differentiate
from pygno.calculus.integrals import Measure, check_exponent, root
from pygno.checks import check_choice, check_positive
from pygno.ops.backends.tracing import is_eager
from pygno.ops.dtypes import accumulation_dtype


class NormLoss(nn.Module):
    """The norm of a difference, on each sample."""

    def __init__(
        self, p: float, relative: bool, per_channel: bool, root: bool, reduction: str
    ) -> None:
        super().__init__()
        self.p, self.relative = check_exponent(p), relative
        self.per_channel, self.root = per_channel, root
        self.reduction = check_choice(reduction, ("mean", "sum", "none"), "reduction")

    def _distance(self, measure: Measure, out: list[Tensor], target: list[Tensor]) -> Tensor:
        """Each list holds the values, and any derivatives that count as well."""
        wanted = [measure.values(part, "target") for part in target]
        found = [measure.values(part, "out") for part in out]
        if out[0].shape != target[0].shape:
            raise ValueError(
                f"out is {list(out[0].shape)} and target {list(target[0].shape)}. They must agree."
            )
        loss = self._power(measure, [a - b for a, b in zip(found, wanted, strict=True)])
        if self.relative:
            size = self._power(measure, wanted)
            if is_eager(size) and ((size == 0) & (loss > 0)).any():
                raise ValueError(
                    f"target is zero on a whole {'channel' if self.per_channel else 'sample'}, so "
                    "no error is relative to it. Pass relative=False."
                )
            loss = loss / (size + (size == 0))
        loss = root(loss, self.p) if self.root else loss
        loss = loss if self.reduction == "none" else getattr(loss, self.reduction)()
        return loss.to(accumulation_dtype(out[0]) if out[0].is_floating_point() else loss.dtype)

    def _power(self, measure: Measure, parts: list[Tensor]) -> Tensor:
        power = torch.stack([measure.power(part, self.p) for part in parts]).sum(0)
        if self.per_channel:
            return power
        return power.amax(-1) if self.p == math.inf else power.sum(-1)

    def extra_repr(self) -> str:
        return f"p={self.p:g}, relative={self.relative}, per_channel={self.per_channel}"


class LpLoss(NormLoss):
    r"""The distance :math:`\|g - g^*\|_p = (\sum_c \int |g_c - g^*_c|^p)^{1/p}` on each sample.

    Args:
        p: From 1 to ``math.inf``.
        relative: Divide by :math:`\|g^*\|_p`.
        per_channel: Take each channel's own norm, so that none counts more for its units.
        root: If False, leave out the root, as equation 20 of arXiv 2506.10973 does.
        reduction: ``"mean"`` or ``"sum"`` over the functions, the samples and, with
            ``per_channel``, the channels. ``"none"`` gives ``[..., samples]``, or
            ``[..., samples, c]``.
    """

    def __init__(
        self,
        p: float = 2,
        *,
        relative: bool = False,
        per_channel: bool = False,
        root: bool = True,
        reduction: str = "mean",
    ) -> None:
        super().__init__(p, relative, per_channel, root, reduction)

    def forward(
        self, out: Tensor, target: Tensor, quad_weight: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """``out`` and ``target`` are ``[..., n, c]``. Points without weight are not read."""
        return self._distance(Measure(quad_weight, batch), [out], [target])


class H1Loss(NormLoss):
    r"""The distance :math:`(\int |e|^2 + \ell^2 |\nabla e|^2)^{1/2}`, where :math:`e = g - g^*`.

    Args:
        length: :math:`\ell`, in the units of ``pos``. Errors on shorter scales count more.
        relative, per_channel, root, reduction: As in :class:`LpLoss`. With ``root=False`` this is
            equation 21 of arXiv 2506.10973.
    """

    def __init__(
        self,
        *,
        length: float = 1.0,
        relative: bool = False,
        per_channel: bool = False,
        root: bool = True,
        reduction: str = "mean",
    ) -> None:
        super().__init__(2, relative, per_channel, root, reduction)
        self.length = check_positive(length, "length")

    def forward(
        self,
        out: Tensor | Derivatives,
        target: Tensor | Derivatives,
        quad_weight: Tensor,
        batch: Tensor | None = None,
        *,
        mesh: Data | Stencils | None = None,
    ) -> Tensor:
        """Each function is its values ``[..., n, c]``, or what ``calculus.differentiate`` gave.

        Values are differentiated on ``mesh``: their ``Data``, or its ``Stencils``.
        """
        if not (isinstance(out, Derivatives) and isinstance(target, Derivatives)):
            if not isinstance(mesh, Data | Stencils):
                raise TypeError("pass mesh=data, or its calculus.Stencils, to differentiate on.")
            mesh = mesh if isinstance(mesh, Stencils) else Stencils(mesh)

        def terms(f: Tensor | Derivatives) -> list[Tensor]:
            f = f if isinstance(f, Derivatives) else differentiate(f, mesh)
            return [f.value, *(self.length * f.gradient).unbind(-1)]

        return self._distance(Measure(quad_weight, batch), terms(out), terms(target))
