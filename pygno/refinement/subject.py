"""The operator under study, called in one way whether it is a layer or any other callable."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import Sequential

from pygno.mesh.subdivision import Mesh
from pygno.nn.ball import BallLayer
from pygno.nn.base import Layer
from pygno.nn.thinning import unthinned
from pygno.quadrature.assembly import assemble
from pygno.quadrature.cells.weights import cell_weights
from pygno.quadrature.inputs import as_cells

Operator = Callable[..., Tensor]

# What one call of a layer may be given: pairs of a source and a query, and input values.
_MAX_PAIRS = 1 << 24
_MAX_VALUES = 1 << 23


class StudiedOperator:
    """Any callable from ``Data``, or from the arguments of a layer, to one row per node.

    Attributes:
        max_nodes: The default budget. It is low because the callable may form all pairs.
        max_queries: The most nodes at which outputs are compared.
        max_observed: The most nodes at which one perturbation is observed.
        radius: The size of the receptive field, if it is known.
        ball: The largest radius that the operator is known to use. Its field may be wider.
        thinned: Its layers whose sources are thinned.
        thins: Whether those run so. Otherwise they integrate over all sources.
        gain: A factor for each channel of the output.
        eps: The relative rounding error of one value of the input or output.
    """

    max_nodes = 5_000
    max_queries = max_observed = 1 << 30
    radius: float | None = None

    def __init__(self, operator: Operator, data: Data, mesh: Mesh) -> None:
        self.operator = operator
        self.name = getattr(operator, "__name__", type(operator).__name__)
        module = operator if isinstance(operator, torch.nn.Module) else torch.nn.Identity()
        self.modules = list(module.modules())
        radii = (getattr(part, "radius", None) for part in self.modules if isinstance(part, Layer))
        self.ball = max((r for r in radii if isinstance(r, int | float)), default=None)
        self.thinned = [m for m in self.modules if isinstance(m, BallLayer) and m._thinning]
        self.thins = False
        self.gain = torch.ones(1)
        self._layer_arguments = _layer_arguments(operator)
        self._has_run = False
        examples = itertools.chain(module.parameters(), module.buffers(), [data.x, data.pos])
        floating = (t for t in examples if isinstance(t, Tensor) and t.is_floating_point())
        example = next(floating, torch.empty(0, device=data.pos.device))
        self.dtype, self.device = example.dtype, example.device
        self.eps = torch.finfo(self.dtype).eps
        self.pos_dtype = self.dtype
        if self.blur(mesh) > 1e-5 and self._takes_double_pos(data):
            self.pos_dtype = torch.float64

    def blur(self, mesh: Mesh) -> float:
        """The rounding error of a coordinate, as a fraction of the size of the mesh."""
        return torch.finfo(self.pos_dtype).eps * float(mesh.pos.abs().max()) / mesh.extent

    def __call__(
        self, mesh: Mesh, functions: Tensor, rows: Tensor, seed: int, weight: Tensor | None = None
    ) -> Tensor:
        """Outputs ``[f, rows, c']`` in float64 for the functions ``[f, n, c]`` on a mesh."""
        weight = cell_weights(mesh.pos, mesh.cells) if weight is None else weight
        out = self._outputs(mesh, weight, functions, rows, seed)
        self._has_run = True
        return out * self.gain if self.gain.shape == out.shape[-1:] else out

    def _outputs(
        self, mesh: Mesh, weight: Tensor, functions: Tensor, rows: Tensor, seed: int
    ) -> Tensor:
        # Nested meshes list the coarse nodes first. An operator that favours low numbers, as a
        # cap on the neighbours does, would see the same nodes at every level.
        order = torch.randperm(len(mesh.pos), generator=torch.Generator().manual_seed(seed))
        number = order.argsort()
        pos, cells = mesh.pos[order], {name: number[index] for name, index in mesh.cells.items()}
        data = assemble(pos, weight[order], as_cells(cells.items()), cells, {}, {}, pos.dtype)
        data.pos, data.quad_weight = pos.to(self.pos_dtype), data.quad_weight.to(self.dtype)
        data = data.to(self.device)
        outputs = []
        for x in functions:
            sample = data.clone()
            sample.x = x[order].to(self.device, self.dtype)
            with self._evaluating(seed):
                out = self._call(sample)
            outputs.append(self._checked(out, (len(order),))[number[rows]])
        return torch.stack(outputs)

    def _call(self, data: Data) -> object:
        channels = data.x.size(1)
        try:
            if not self._layer_arguments:
                return self.operator(data)
            rest = [None] * (self._layer_arguments - 3)
            return self.operator(data.x, data.pos, data.quad_weight, *rest)
        except Exception as error:
            if not self._has_run:
                given = "(x, pos, quad_weight)" if self._layer_arguments else "one Data"
                error.add_note(
                    f"The refinement study called {self.name} with {given}, whose x has {channels} "
                    "channel(s). Set that width with in_channels=. There is no edge_index and no "
                    "field of yours, so for another call pass a function that builds what it "
                    "needs, as in lambda d: model(d.x, pygno.radius_graph(d.pos, 0.1))."
                )
            raise

    def _takes_double_pos(self, data: Data) -> bool:
        return data.pos.dtype == torch.float64

    def _checked(self, out: object, shape: tuple[int, ...]) -> Tensor:
        if not isinstance(out, Tensor):
            raise TypeError(f"operator must return a Tensor, not {type(out).__name__}.")
        if out.shape[: len(shape)] != shape or not out.numel():
            raise ValueError(
                f"operator must return one row per node, {[*shape, 'channels']}, but its output "
                f"is {list(out.shape)}. Expand a pooled output to all the nodes."
            )
        out = torch.view_as_real(out.resolve_conj()) if out.is_complex() else out
        if out.is_floating_point():
            self.eps = max(self.eps, torch.finfo(out.dtype).eps)
        return out.detach().cpu().double().reshape(*shape, -1)

    @contextlib.contextmanager
    def _evaluating(self, seed: int) -> Iterator[None]:
        """Eval mode, no gradients and a seeded generator, all of which are put back after."""
        modes = [module.training for module in self.modules]
        devices = [self.device] if self.device.type == "cuda" else []
        try:
            self.modules[0].eval()
            exact = unthinned([] if self.thins else self.thinned)
            with torch.random.fork_rng(devices), torch.no_grad(), exact:
                torch.default_generator.manual_seed(seed)
                for device in devices:
                    torch.cuda.default_generators[device.index].manual_seed(seed)
                yield
        finally:
            for module, mode in zip(self.modules, modes, strict=True):
                module.training = mode


class StudiedLayer(StudiedOperator):
    """A pygno layer, which can be asked for a few nodes' outputs and so affords finer meshes."""

    max_nodes = 400_000
    max_queries = 128
    max_observed = 32

    def __init__(self, operator: Operator, data: Data, mesh: Mesh) -> None:
        super().__init__(operator, data, mesh)
        radius = getattr(operator, "radius", None)
        self.radius = radius if isinstance(radius, int | float) else None

    def _outputs(
        self, mesh: Mesh, weight: Tensor, functions: Tensor, rows: Tensor, seed: int
    ) -> Tensor:
        layer: Any = self.operator
        pos = mesh.pos.to(self.device, self.pos_dtype)
        weight = weight.to(self.device, self.dtype)

        def outputs(x: Tensor) -> Iterable[Tensor]:
            x = x.to(self.device, self.dtype)
            for at in rows.to(self.device).split(math.ceil(_MAX_PAIRS / len(pos))):
                with self._evaluating(seed):
                    out = layer((x, x[:, at]), (pos, pos[at]), weight)
                yield self._checked(out, (len(x), len(at)))

        groups = functions.split(math.ceil(_MAX_VALUES / functions[0].numel()))
        return torch.cat([torch.cat(list(outputs(x)), dim=1) for x in groups])

    def _takes_double_pos(self, data: Data) -> bool:
        return True


def subject_of(operator: Operator, data: Data, mesh: Mesh) -> StudiedOperator:
    if not callable(operator) or isinstance(operator, type):
        raise TypeError(
            f"operator must be a pygno layer or a callable that takes Data, not {operator!r}."
        )
    if isinstance(operator, torch.nn.Module):
        # torch.compile would compile the same function again for the meshes of every size.
        operator = getattr(operator, "_orig_mod", operator)
    takes_pairs = isinstance(operator, Layer) and operator.takes_pairs
    return (StudiedLayer if takes_pairs else StudiedOperator)(operator, data, mesh)


def _layer_arguments(operator: Operator) -> int:
    """How many arguments the operator needs if it is called as a layer, or 0 if it takes Data."""
    if isinstance(operator, Sequential):
        names = required = list(operator.signature.param_dict)
    else:
        try:
            parameters = inspect.signature(getattr(operator, "forward", operator)).parameters
        except (TypeError, ValueError):
            parameters = inspect.Signature().parameters
        slots = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names, required = [p.name for p in slots], [p.name for p in slots if p.default is p.empty]
    fits = len(names) >= 3 and len(required) >= 2 and not {"batch", "edge_index"} & {*names[:3]}
    return max(3, len(required)) if fits else 3 * isinstance(operator, Layer)
