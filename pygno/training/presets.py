"""The models that can be trained by name, and their settings for a data set."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from pygno.models import FNO, GINO, GNO, UNO, MultiScaleGNO, OFormer, TransformerNO
from pygno.models.model import Model
from pygno.nn import SinusoidalEncoding, thin_sources
from pygno.nn.layer import check_choice
from pygno.ops.geometry import check_period
from pygno.training.config import Config, channels
from pygno.training.survey import Survey

Options = dict[str, Any]

# These are stored in the units of the data. The model itself works in the unit box.
_LENGTHS = ("radius", "cell_size", "period", "size", "bounds")
_GRID_POINTS = 2048


def _size(survey: Survey) -> list[float]:
    return [max(side, survey.cell) for side in survey.domain.size]


def _multiscale(survey: Survey) -> Options:
    return {"cell_size": survey.cell, "size": _size(survey), "skip": True}


def _gino(survey: Survey) -> Options:
    size = _size(survey)
    step = max(survey.cell / 1.5, (math.prod(size) / _GRID_POINTS) ** (1 / len(size)))
    resolution = [math.ceil(side / step) for side in size]
    return {"resolution": resolution, "bounds": [0.0, size], "skip": True}


def _gno(survey: Survey) -> Options:
    return {"radius": 1.6 * survey.cell, "decoder": False}


def _transformer(survey: Survey) -> Options:
    return {"channels": 48, "heads": 2, "depth": 3, "decoder": False}


def _spectral(survey: Survey) -> Options:
    """The shortest waves are two cells long, unless a thin part in a large box makes too many."""
    size = _size(survey)
    step = max(survey.cell, (math.prod(size) / _GRID_POINTS) ** (1 / len(size)))
    return {"modes": [math.ceil(side / step / 2) for side in size], "size": size, "decoder": False}


def _oformer(survey: Survey) -> Options:
    return _transformer(survey) | {"size": _size(survey)}


MODELS: dict[str, tuple[type[Model], Callable[[Survey], Options]]] = {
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
    known = [*(_defaults(name).keys() - {"size", "bounds"}), "frequencies", "thin"]
    for option in given:
        check_choice(option, sorted(known), f"an option of {name}")


def choose_options(name: str, survey: Survey, given: Mapping[str, Any]) -> Options:
    # A mesh is graded where the solution changes quickly, and shorter waves can follow it there.
    frequencies = min(12, 3 + int(math.log2(survey.grading)))
    periods = check_period(given.get("period"), len(survey.domain.low), None) or []
    # The widest ball must stay within half a period.
    survey = dataclasses.replace(survey, cell=min([survey.cell, *(p / 8 for p in periods if p)]))
    return _defaults(name) | {"frequencies": frequencies} | MODELS[name][1](survey) | dict(given)


def resolved(config: Config) -> Config:
    """With the values that the model derives, so that no later default changes a stored run."""
    model, side = build(config), max(config.domain.size)
    derived = {
        "modes": getattr(model, "modes", None),
        "radius": model.radius and model.radius * side,
    }
    options = {k: derived.get(k) if v is None else v for k, v in config.options.items()}
    return dataclasses.replace(config, options=options)


def build(config: Config) -> Model:
    dim, side = len(config.domain.low), max(config.domain.size)
    options = {k: _scaled(v, side) if k in _LENGTHS else v for k, v in config.options.items()}
    periods = check_period(options["period"], dim, None) or [0.0] * dim
    waves = SinusoidalEncoding(
        dim, options.pop("frequencies"), wavelength=[p or 2 for p in periods]
    )
    kind: Any = MODELS[model_name(config.model)][0]
    fraction = options.pop("thin", None)
    model = kind(channels(config.reads), channels(config.targets), dim, encoding=waves, **options)
    return model if fraction is None else thin_sources(model, fraction)


def _defaults(name: str) -> Options:
    parameters = inspect.signature(MODELS[name][0]).parameters.values()
    return {
        p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "encoding"
    }


def _scaled(length: Any, side: float) -> Any:
    if isinstance(length, list | tuple):
        return [_scaled(part, side) for part in length]
    return length / side if isinstance(length, int | float) else length
