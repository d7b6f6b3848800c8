"""A model together with the names, units and extent of the data that it was trained on."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pygno.models.parts.call import check_data, check_queries, samples_of
from pygno.ops.dtypes import floating_dtype
from pygno.training import runs
from pygno.training.calibration import Calibration, weights_in
from pygno.training.config import Config
from pygno.training.data.case import Case
from pygno.training.data.schema import CELLS, channels
from pygno.training.inference.predictor import Parameters, Predictor
from pygno.training.presets import CUSTOM, Factory, build


class Surrogate(nn.Module):
    """A trained operator that reads and answers in the units of its data.

    :func:`pygno.training.train` and :func:`pygno.load_model` return one. If it was trained on time
    series, it also reads the targets, and answers with their values one step later.

    Attributes:
        model: The model from :mod:`pygno.models`, or your own. It sees the unit box and
            standardised values.
        inputs, targets: The names of the fields.
        in_channels, dim: As a model has them.
        out_channels: Those of the targets on the domain's nodes or cells.
        time_step: The time that one step stands for, if the training data gave it.
        radius: The model's smallest radius in the units of the data, or None if it has none.
        history: The errors at each checkpoint of its training, as in ``history.json``.
    """

    def __init__(self, config: Config, factory: Factory | None = None) -> None:
        super().__init__()
        self._config, self._calibration, self.model = config, Calibration(), build(config, factory)
        self.inputs = [field.name for field in config.inputs]
        self.targets = [field.name for field in config.targets]
        self._in_domain = [
            field.in_domain for field in config.targets for _ in range(field.channels)
        ]
        self.in_channels, self.out_channels = channels(config.schema.reads), sum(self._in_domain)
        self.dim, self.radius = config.schema.dim, self._predictor.radius
        self.time_step = config.domain.time_step
        self.history: list[dict[str, Any]] = []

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
            data: A ``Data`` or ``Batch``, or a surface alone. Its ``x`` holds the inputs side by
                side. Without ``x`` they are taken from its fields and its field data.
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
        predictor, parts = self._predictor, []
        for mesh, queries in samples_of(data, query_pos, query_batch):
            case, source = predictor.case(mesh, parameters), predictor.schema.source
            x = predictor.given_x(case)
            if queries is not None:
                out = predictor.output(predictor.query_sample(case, x, queries))
                parts.append(predictor.at_queries(case, out[0, :, 0], queries))
            elif case.is_surface and source == CELLS:
                raise ValueError("a surface has none of the domain's cells. Pass query_pos.")
            else:
                parts.append(predictor.output(predictor.sample(case, x, [source]))[0, :, 0])
        return torch.cat(parts)[:, self._in_domain].to(floating_dtype(data.pos))

    def outputs(self, data: Data, parameters: Parameters | None = None) -> dict[str, Tensor]:
        """Each target of one mesh at its own location, differentiable in its geometry and inputs.

        A target has a row for each node or cell of the domain or of its patch, or one for the case.

        Args:
            data: The mesh, or a surface alone. Its fields are read, or its ``x`` if it lacks any.
            parameters: As in :meth:`forward`.
        """
        predictor = self._predictor
        case = predictor.case(data, parameters)
        found = predictor.outputs(case, predictor.x_for_missing_fields(case))
        return {name: value.to(floating_dtype(data.pos)) for name, value in found.items()}

    def rollout(self, data: Data, steps: int) -> Tensor:
        """The targets after each of some time steps, ``[n, steps, out_channels]``.

        The inputs stay as they are. The backward pass computes each step again, so it needs
        about the memory of one.
        """
        check_data(data, self.dim)
        predictor, parts = self._predictor, []
        for mesh, _ in samples_of(data, None, None):
            case = Case(mesh)
            sample = predictor.sample(case, predictor.given_x(case), [predictor.schema.source])
            parts.append(predictor.output(sample, steps)[0])
        return torch.cat(parts).to(floating_dtype(data.pos))

    def predict(
        self,
        data: Data,
        parameters: Parameters | None = None,
        *,
        patch: str | None = None,
        at: Data | None = None,
        steps: int | None = None,
    ) -> Data:
        """A copy of one mesh, with ``<target>_pred``, ``<target>_std`` and ``case_novelty``.

        Each is a point field, a cell field or field data. It warns if the novelty is above 1, or
        if the mesh is too coarse. A model that was trained without validation has no deviations.

        Args:
            data: The mesh, or a surface alone. Its fields are read, or its ``x`` if it lacks any.
            parameters: As in :meth:`forward`, such as ``{"Re": 6e5}``.
            patch: Return this patch instead, with the targets that lie on it.
            at: Return this mesh or cloud instead, such as a slice, with the targets of the domain
                at its nodes. They are NaN outside the domain.
            steps: How many time steps to go on, if the model takes any. By default one.
        """
        known = {field.patch for field in self._config.targets} - {None}
        if patch is not None and patch not in known:
            raise ValueError(f"the targets {self.targets} lie on no patch {patch!r}.")
        return self._predictor.predictions(data, {}, parameters, steps, at)[patch]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Stores it for :func:`pygno.load_model` and for ``init=``, in a folder that holds no run.

        The deviations stay those of the weights that :func:`pygno.training.train` left.
        """
        if runs.is_used(Path(folder)):
            raise ValueError(f"{folder} holds a run already. Name another folder.")
        runs.write_config(Path(folder), self._config)
        runs.write_weights(Path(folder), self._tensors())

    def _tensors(self) -> dict[str, Tensor]:
        return {
            k: v.clone() for k, v in self.model.state_dict().items()
        } | self._calibration.tensors()

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self._config, self.model, self._calibration)

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, targets={self.targets}"


def load_model(run: str | os.PathLike[str], *, model: Factory | None = None) -> Surrogate:
    """Opens a run that ``pygno train`` wrote, finished or not, in eval mode on the CPU.

    Only JSON and safetensors are read, so no code in the files can run.

    Args:
        run: Its folder.
        model: If it trained a model of your own, the factory that made it.

    Example:
        >>> trained = pygno.load_model("run")
        >>> pygno.write("out.vtu", trained.predict(pygno.read("new.vtu")))
    """
    folder = Path(run)
    config = runs.read_config(folder)
    if config.model == CUSTOM and model is None:
        raise ValueError(
            f"{folder} holds a model of your own, whose code is not stored. Open it in Python, "
            "with load_model(run, model=factory)."
        )
    if config.model != CUSTOM and model is not None:
        raise ValueError(f"{folder} holds pygno's model {config.model!r}. Leave out model=.")
    with runs.reading(folder / runs.CONFIG), torch.random.fork_rng([]):
        surrogate = Surrogate(config, model)
    tensors = runs.read_weights(folder)
    with runs.reading(folder / runs.WEIGHTS):
        surrogate.model.load_state_dict(weights_in(tensors))
        surrogate._calibration = Calibration.from_tensors(tensors)
    surrogate.history = runs.read_history(folder)
    return surrogate.eval()
