"""From solver output to a stored surrogate. It needs ``pip install 'pygno[train]'``."""

from pygno.training.evaluation.errors import Evaluation, evaluate
from pygno.training.fit.fitting import train
from pygno.training.prediction import predict
from pygno.training.runs import load_model
from pygno.training.surrogate import Surrogate

__all__ = ["Evaluation", "Surrogate", "evaluate", "load_model", "predict", "train"]
