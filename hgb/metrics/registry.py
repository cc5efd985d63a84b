"""From the `metric` parameter to functions of scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hgb.errors import InputError
from hgb.losses.base import Labels, Loss
from hgb.params import suggestion
from hgb.runtime.team import Team


@dataclass(frozen=True)
class Metric:
    """`bind` does once whatever depends on the labels alone; its result measures (outputs, rows) raw scores."""

    name: str
    higher_is_better: bool
    bind: Callable[[Labels, Team], Callable[[np.ndarray], float]]


def choose_metrics(wanted: Any, loss: Loss, outputs: int, classes: np.ndarray | None) -> list[Metric]:
    """`wanted` is None for the loss's own metric, a name, a function, or a list of these."""

    def rmse(labels: Labels, _: Team) -> Callable[[np.ndarray], float]:
        return lambda scores: float(np.sqrt(np.average((scores[0] - labels.y) ** 2, weights=labels.weight)))

    def log_loss(labels: Labels, _: Team) -> Callable[[np.ndarray], float]:
        own = np.arange(len(labels.y)), labels.y.astype(np.int64)
        return lambda scores: float(-np.average(np.log(loss.predict(scores.T)[own]), weights=labels.weight))

    known = {"rmse": rmse, "log_loss": log_loss}
    names = wanted if isinstance(wanted, list) else [wanted or loss.default_metric]
    for name in names:
        if name not in known:
            raise InputError(f"There is no metric {name!r}. {suggestion(name, known)}")
    return [Metric(name, False, known[name]) for name in names]
