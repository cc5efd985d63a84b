"""Losses for numbers."""

import numpy as np

from hgb.losses.base import Labels
from hgb.losses.pointwise import PointwiseLoss
from hgb.runtime.kernel import helper
from hgb.runtime.ops import Vector


class SquaredError(PointwiseLoss):
    name, default_metric = "squared_error", "rmse"

    @staticmethod
    @helper
    def formula(score: Vector, y: Vector, _: float) -> tuple[Vector, float]:
        return score - y, 1.0

    def start(self, labels: Labels, outputs: int) -> np.ndarray:
        residual = labels.y if labels.offset is None else labels.y - labels.offset
        return np.atleast_1d(np.average(residual, axis=0, weights=labels.weight))
