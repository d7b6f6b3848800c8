"""The residuals of a differential equation and of its boundary conditions."""

from collections.abc import Callable

from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.calculus import Derivatives, Stencils, differentiate
from pygno.calculus.integrals import Measure
from pygno.checks import check_choice
from pygno.ops.dtypes import accumulation_dtype

Residual = Callable[[Derivatives, Data], Tensor]
Solution = Callable[[Tensor, Tensor | None], Tensor] | Tensor


class ResidualLoss(nn.Module):
    """The mean square of a PDE's residual over the domain, and of each condition over its boundary.

    A residual is a function of ``(u, at)``: the solution's :class:`pygno.calculus.Derivatives`, and
    the ``Data`` of the points. It returns ``[..., points, equations]``, and the squares of the
    equations add up. Each sample and function counts once.

    Args:
        equation: The residual inside, such as ``lambda u, at: u.laplacian + at.x``.
        order: The order of the equation, 1 or 2. The conditions get one derivative fewer.
        **conditions: The residual on each named boundary, such as ``wall=lambda u, at: u.value``.
    """

    def __init__(self, equation: Residual, *, order: int = 2, **conditions: Residual) -> None:
        super().__init__()
        self.order, self.residuals = check_choice(order, (1, 2), "order"), {"equation": equation}
        self.residuals |= conditions
        for name, residual in self.residuals.items():
            if not callable(residual):
                raise TypeError(f"{name} must be a function of (u, at), not {residual!r}.")

    def forward(self, u: Solution, domain: Data, /, **boundaries: Data) -> dict[str, Tensor]:
        """The term ``"equation"`` and one for each condition: to add up, or to balance.

        Args:
            u: A callable from ``(query_pos, query_batch)`` to ``[..., m, c]``, such as
                ``partial(model, data)``. Or the values at the nodes of ``domain``.
            domain: The points inside, with ``pos``, ``quad_weight`` and perhaps ``batch``.
            **boundaries: Likewise for each condition, as ``transforms.ExtractBoundary`` gives them.
        """
        places = {"equation": domain} | boundaries
        if places.keys() != self.residuals.keys() or "equation" in boundaries:
            raise TypeError(
                f"pass the points of each condition by its name: {list(self.residuals)[1:]}, "
                f"not {list(boundaries)}."
            )
        return {name: self._term(name, u, domain, at) for name, at in places.items()}

    def _term(self, name: str, u: Solution, domain: Data, at: Data) -> Tensor:
        if not isinstance(at, Data) or "pos" not in at or "quad_weight" not in at:
            raise TypeError(f"the points for {name} must be a Data with pos and quad_weight.")
        order = self.order - (name != "equation")
        if isinstance(u, Tensor):
            stencils = Stencils(domain) if at is domain else Stencils(domain, at.pos, at.batch)
            derivatives = differentiate(u, stencils, order)
        else:
            derivatives = differentiate(lambda pos: u(pos, at.batch), at, order)
        measure = Measure(at.quad_weight, at.batch, getattr(at, "num_graphs", None))
        residual = self.residuals[name](derivatives, at)
        squares = measure.values(residual, f"the residual of {name}").square()
        if (
            residual.shape[-1]
            == residual.shape[-2]
            > derivatives.value.shape[-1] * at.pos.shape[1] ** 2
        ):
            raise ValueError(
                f"the residual of {name} is {list(residual.shape)}: a field [n] was broadcast "
                "against [n, 1]. Give the field a channel with .unsqueeze(-1)."
            )
        return measure.mean(squares).sum(-1).mean().to(accumulation_dtype(residual))
