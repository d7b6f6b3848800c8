"""How a model reads its inputs. Stored weights rely on each scale here."""

import math

import torch
from torch import Tensor

from pygno.ops.constants import columns, constant
from pygno.training.config import Config


class InputScaling:
    """Standardises what a model reads, ``[..., channels]``, in float64.

    An input that spans decades is read by its logarithm, and a label becomes one-hot. Those in
    which the targets are linear are not shown to the model, and multiply its output instead.

    Attributes:
        roles: The role of each column that the model is shown.
    """

    def __init__(self, config: Config) -> None:
        fields = [field for field in config.schema.reads for _ in range(field.channels)]
        shown = [
            (column, label)
            for column, field in enumerate(fields)
            if field.role != "linear"
            for label in ([-1] if field.labels is None else range(len(field.labels)))
        ]
        self.roles = [fields[column].role for column, _ in shown]
        self._shown, self._labels = [column for column, _ in shown], [label for _, label in shown]
        self._linear = config.schema.linear_columns
        self._is_logarithmic = [field.is_logarithmic for field in fields]

        x, scales = config.x, []
        self._usual_loads = [math.hypot(x.mean[k], x.std[k]) for k in self._linear]
        self._knees = [
            least / 2 if f.is_logarithmic else 1 for f, least in zip(fields, x.least, strict=True)
        ]
        for field, mean, std, least, most in zip(
            fields, x.mean, x.std, x.least, x.most, strict=True
        ):
            if field.is_logarithmic:  # As if uniform in the logarithm. Zero stays finite.
                low, high = math.asinh(2), math.asinh(2 * most / least)
                mean, std = (low + high) / 2, (high - low) / math.sqrt(12)
            elif field.role == "wall" and field.patch is None:  # Zero marks where it is absent.
                mean, std = 0, max(abs(least), abs(most))
            scales.append((mean, std))
        self._scales = [[mean for mean, _ in scales], [std if std > 0 else 1 for _, std in scales]]

    def __call__(self, x: Tensor) -> Tensor:
        """The columns that the model is shown."""
        mean, std = constant(self._scales, x, torch.float64)
        if any(self._is_logarithmic):
            logarithm = (x / constant(self._knees, x)).asinh()
            x = logarithm.where(constant(self._is_logarithmic, x, torch.bool), x)
        standard = columns((x - mean) / std, self._shown)
        if max(self._labels, default=-1) < 0:
            return standard
        labels = constant(self._labels, x)
        return standard.where(labels < 0, (columns(x, self._shown).round() == labels).double())

    def in_units(self, standard: Tensor) -> Tensor:
        """The values, in all columns, that lie so many deviations from the mean."""
        mean, std = constant(self._scales, standard, torch.float64)
        x = standard * std + mean if len(mean) else standard
        is_logarithmic = constant(self._is_logarithmic, x, torch.bool)
        return (x.sinh() * constant(self._knees, x)).where(is_logarithmic, x)

    def loads(self, x: Tensor) -> Tensor:
        """The inputs in which the targets are linear, as a vector whose usual length is one."""
        usual = constant(self._usual_loads, x) * math.sqrt(len(self._linear))
        return columns(x, self._linear) / usual
