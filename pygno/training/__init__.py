"""From solver output to a stored surrogate. It needs ``pip install 'pygno[train]'``."""

from pygno.training.evaluation.errors import Evaluation
from pygno.training.evaluation.evaluating import evaluate
from pygno.training.evaluation.scores import Score
from pygno.training.fit.fitting import train
from pygno.training.inference.exporting import export
from pygno.training.inference.files import predict
from pygno.training.inference.sensitivities import Sensitivity, sensitivity
from pygno.training.surrogate import Surrogate, load_model

__all__ = [
    "Evaluation",
    "Score",
    "Sensitivity",
    "Surrogate",
    "evaluate",
    "export",
    "load_model",
    "predict",
    "sensitivity",
    "train",
]
