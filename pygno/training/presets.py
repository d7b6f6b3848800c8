"""The models that can be trained by name, and their settings for a data set."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from pygno.checks import check_choice
from pygno.memory import check_fits
from pygno.models import FNO, GINO, GNO, UNO, BoundaryNO, MultiScaleGNO, OFormer, TransformerNO
from pygno.nn import SinusoidalEncoding, thin_sources
from pygno.ops.graph.geometry import check_period
from pygno.training.config import Config
from pygno.training.data.schema import CASE, Schema
from pygno.training.data.statistics import StudyStatistics
from pygno.training.links import model_channels
from pygno.training.scaling import InputScaling

Options = dict[str, Any]
Factory = Callable[[int, int, int], nn.Module]
"""Makes a user's model from ``in_channels``, ``out_channels`` and ``dim``."""

# These are stored in the units of the data. The model itself works in the unit box.
_LENGTHS = ("radius", "cell_size", "period", "size", "bounds", "body", "wall_spacing")
# These follow from the data, and are no options.
_DERIVED = {"size", "bounds", "body", "walls"}
_COLUMNS = {"case_inputs", "wall_inputs", "case_outputs"}
_GRID_POINTS = 2048
_WEIGHT_DECAY = 0.15
DEFAULT = "boundary"
CUSTOM = "custom"  # what a run calls a user's model


class Recipe(NamedTuple):
    """The settings of training that suit a model."""

    batch_size: int
    learning_rate: float
    max_points: int
    weight_decay: float


def recipe(name: str, schema: Schema, options: Options) -> Recipe:
    """Queries are independent of one another, so a step needs few. An integral needs many."""
    if name == CUSTOM:
        return Recipe(6, 0.005, 4096, 0.0)
    if name == DEFAULT and not _reads_volume(schema, options["walls"]):
        width = max(options["channels"], 64)
        return Recipe(16, 0.64 / width, max(192, 2 * width), _WEIGHT_DECAY)
    return Recipe(6, 0.8 / max(options.get("latent", 0), 32), 4096, 0.0)


def _widths(stats: StudyStatistics, seconds: float) -> Options:
    """Of the default model. A longer run affords a wider one, and more cases can fill it."""
    growth = min((seconds / 240) ** 0.2, math.sqrt(stats.cases) / 4, 2)
    if _reads_volume(stats.schema, stats.wall_spacing is not None):
        return dict.fromkeys(("channels", "latent"), 8 * round(4 * max(growth, 1)))
    return {"channels": 16 * round(8 * max(growth, 0.5))}


def importance_power(name: str, reads_walls: bool) -> float:
    """A point counts in training by this power of its weight.

    A mesh is fine where the answer matters, and by weight alone a wall would count for nothing
    beside its far field.
    """
    return 0.1 if name == DEFAULT or reads_walls else 0.5


def reads_walls(name: str, options: Mapping[str, Any], factory: Factory | None) -> bool:
    """Whether it would, on meshes. The sides of a periodic domain are no walls."""
    if factory is not None:
        return bool(getattr(factory, "reads_walls", False))
    return name == DEFAULT and not options.get("period")


def _reads_volume(schema: Schema, walls: bool) -> bool:
    return not walls or any(field.role == "field" for field in schema.reads)


def _size(stats: StudyStatistics) -> list[float]:
    return [max(side, stats.cell) for side in stats.domain.size]


def _walls(stats: StudyStatistics) -> Options:
    low = stats.domain.low
    body = stats.body or [low, stats.domain.high]
    return {
        "walls": stats.wall_spacing is not None,
        "body": [[x - start for x, start in zip(corner, low, strict=True)] for corner in body],
        "wall_spacing": (stats.wall_spacing or stats.cell) / 2,
    }


def _boundary(stats: StudyStatistics) -> Options:
    options = _walls(stats) | {"cell_size": stats.cell, "size": _size(stats)}
    if not _reads_volume(stats.schema, stats.wall_spacing is not None):
        return options | {"frequencies": 3}
    # The volume encoder sees every shape but a small body. A second view of it only overfits.
    if stats.body is None and all(field.role != "wall" for field in stats.schema.reads):
        options["components"] = 0
    return options | {"frequencies": 2, "depth": 1}


def _multiscale(stats: StudyStatistics) -> Options:
    return {"cell_size": stats.cell, "size": _size(stats), "skip": True}


def _gino(stats: StudyStatistics) -> Options:
    size = _size(stats)
    step = max(stats.cell / 1.5, (math.prod(size) / _GRID_POINTS) ** (1 / len(size)))
    resolution = [math.ceil(side / step) for side in size]
    return {"resolution": resolution, "bounds": [0.0, size], "skip": True}


def _gno(stats: StudyStatistics) -> Options:
    return {"radius": 1.6 * stats.cell, "decoder": False}


def _transformer(stats: StudyStatistics) -> Options:
    return {"channels": 48, "heads": 2, "depth": 3, "decoder": False}


def _spectral(stats: StudyStatistics) -> Options:
    """The shortest waves are two cells long, unless a thin part in a large box makes too many."""
    size = _size(stats)
    step = max(stats.cell, (math.prod(size) / _GRID_POINTS) ** (1 / len(size)))
    return {"modes": [math.ceil(side / step / 2) for side in size], "size": size, "decoder": False}


def _oformer(stats: StudyStatistics) -> Options:
    return _transformer(stats) | {"size": _size(stats)}


_COPIES = 8  # of the weights, with their gradients, the optimiser's state and the checkpoints
_SMALLER = "Choose smaller options, such as fewer channels."
MODELS: dict[str, tuple[Any, Callable[[StudyStatistics], Options]]] = {
    "boundary": (BoundaryNO, _boundary),
    "multiscale": (MultiScaleGNO, _multiscale),
    "gino": (GINO, _gino),
    "gno": (GNO, _gno),
    "transformer": (TransformerNO, _transformer),
    "fno": (FNO, _spectral),
    "uno": (UNO, _spectral),
    "oformer": (OFormer, _oformer),
}


def model_name(name: str) -> str:
    """A key of ``MODELS``, from that or from the name of a class, in either case."""
    classes = {kind.__name__.lower(): key for key, (kind, _) in MODELS.items()}
    return check_choice(classes.get(str(name).lower(), str(name).lower()), list(MODELS), "model")


def check_options(name: str, given: Mapping[str, Any]) -> None:
    if name == CUSTOM:
        if given:
            raise ValueError("options are for pygno's own models. Bind yours to the factory.")
        return
    known = [*(_defaults(name).keys() - _DERIVED), "frequencies", "thin"]
    for option in given:
        check_choice(option, sorted(known), f"an option of {name}")


def choose_options(
    name: str, stats: StudyStatistics, given: Mapping[str, Any], seconds: float
) -> Options:
    if name == CUSTOM:
        return _walls(stats)
    # A mesh is graded where the solution changes quickly, and shorter waves can follow it there.
    frequencies = min(12, 3 + int(math.log2(stats.grading)))
    periods = check_period(given.get("period"), len(stats.domain.low), None) or []
    # The widest ball must stay within half a period.
    stats = dataclasses.replace(stats, cell=min([stats.cell, *(p / 8 for p in periods if p)]))
    chosen = MODELS[name][1](stats) | (_widths(stats, seconds) if name == DEFAULT else {})
    return _defaults(name) | {"frequencies": frequencies} | chosen | dict(given)


def resolved(config: Config) -> Config:
    """With the values that the model derives, so that no later default changes a stored run."""
    if config.model == CUSTOM:
        return config
    model, side = build(config), max(config.domain.size)
    derived = {
        "modes": getattr(model, "modes", None),
        "radius": model.radius and model.radius * side,
    }
    options = {k: derived.get(k) if v is None else v for k, v in config.options.items()}
    return dataclasses.replace(config, options=options)


def unit_box_options(config: Config) -> Options:
    side = max(config.domain.size)
    return {k: _scaled(v, side) if k in _LENGTHS else v for k, v in config.options.items()}


def build(config: Config, factory: Factory | None = None) -> Any:
    dim, options, roles = (
        len(config.domain.low),
        unit_box_options(config),
        InputScaling(config).roles,
    )
    widths = zip(config.targets, model_channels(config), strict=True)
    places = [field.location for field, width in widths for _ in range(width)]
    if factory is not None:
        return _checked(factory(len(roles), len(places), dim))
    periods = check_period(options["period"], dim, None) or [0.0] * dim
    waves = SinusoidalEncoding(
        dim, options.pop("frequencies"), wavelength=[p or 2 for p in periods]
    )
    kind, fraction = MODELS[model_name(config.model)][0], options.pop("thin", None)
    if kind is BoundaryNO:
        options["case_inputs"] = [k for k, role in enumerate(roles) if role == "parameter"]
        options["wall_inputs"] = [k for k, role in enumerate(roles) if role == "wall"]
        options["case_outputs"] = [k for k, place in enumerate(places) if place == CASE]
    model = _within_memory(lambda: kind(len(roles), len(places), dim, encoding=waves, **options))
    return model if fraction is None else thin_sources(model, fraction)


def _within_memory(make: Callable[[], nn.Module]) -> Any:
    """Each parameter is counted when it is registered, which is before its memory is touched."""
    sizes = []

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        sizes.append(parameter.nbytes)
        if _COPIES * sum(sizes) > 2**30:
            check_fits(_COPIES * sum(sizes), "training this model", _SMALLER)

    with register_module_parameter_registration_hook(count):
        try:
            return make()
        except RuntimeError as error:
            if "allocate" not in str(error) and "overflow" not in str(error):
                raise
            raise ValueError(f"this model does not fit in the memory. {_SMALLER}") from None


def _checked(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model's factory must return a Module, not a {type(model).__name__}.")
    if not [*model.parameters()]:
        raise ValueError("the model has no parameters to train.")
    return model


def _defaults(name: str) -> Options:
    parameters = inspect.signature(MODELS[name][0]).parameters.values()
    keywords = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return {key: value for key, value in keywords.items() if key not in {"encoding", *_COLUMNS}}


def _scaled(length: Any, side: float) -> Any:
    if isinstance(length, list | tuple):
        return [_scaled(part, side) for part in length]
    return length / side if isinstance(length, int | float) else length
