"""Losses for classes."""

from collections.abc import Callable

import numpy as np

from hgb.data.levels import level
from hgb.data.targets import Targets
from hgb.errors import InputError
from hgb.losses.base import Labels
from hgb.losses.pointwise import LANES, Gradients, PointwiseLoss, rows_of, write_pairs
from hgb.runtime.kernel import helper, task
from hgb.runtime.numerics import exp
from hgb.runtime.ops import Vector, load, maximum, splat, store, where
from hgb.runtime.struct import aligned
from hgb.runtime.team import Team


def _distinct(y: np.ndarray) -> np.ndarray:
    return np.array(sorted(set(y.tolist())), object) if y.dtype.kind == "O" else np.unique(y)


def class_numbers(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Labels match by value, whatever type they came in."""
    known, found = {level(label): number for number, label in enumerate(classes.tolist())}, _distinct(y)
    for label in found.tolist():
        if level(label) not in known:
            raise InputError(
                f"The target has the class {label!r} in row {np.argmax(y == label)}, which training did not have."
            )
    numbers = {label: float(known[level(label)]) for label in found.tolist()}
    if y.dtype.kind == "O":
        return np.array([numbers[label] for label in y.tolist()])
    return np.array(list(numbers.values()))[np.searchsorted(found, y)]


@task
def _write_softmax(job: Gradients, chunk: int, thread: int) -> None:
    classes, powers = len(job.scores), job.scratch[thread]
    for row in rows_of(job, chunk):
        top, total = splat(-np.inf, np.float64, LANES), splat(0.0, np.float64, LANES)
        for k in range(classes):
            top = maximum(load(job.scores[k], row, LANES), top)
        for k in range(classes):
            power = exp(load(job.scores[k], row, LANES) - top)
            store(powers, k * LANES, power)
            total += power
        share, y = 1 / total, load(job.y[0], row, LANES)
        for k in range(classes):
            p = load(powers, k * LANES, LANES) * share
            write_pairs(job, job.planes[k], row, where(y == k, p - 1, p), p * (1 - p) * (classes / (classes - 1)))


class LogLoss(PointwiseLoss):
    name, default_metric, classifies = "log_loss", "log_loss", True

    @staticmethod
    @helper
    def formula(score: Vector, y: Vector, _: float) -> tuple[Vector, Vector]:
        p = 1 / (1 + exp(-score))
        return p - y, p * (1 - p)

    def kind(self, outputs: int) -> str:
        return "binary" if outputs == 1 else "multiclass"

    def find_classes(self, targets: Targets) -> np.ndarray | None:
        targets.require_two_classes()
        return _distinct(targets.y)

    def encode(self, targets: Targets, classes: np.ndarray | None) -> Labels:
        assert classes is not None
        return Labels(class_numbers(targets.y, classes), targets.weight, targets.group, targets.offset)

    def outputs(self, labels: Labels, classes: np.ndarray | None) -> int:
        assert classes is not None
        return 1 if len(classes) == 2 else len(classes)

    def fits(self, outputs: int, classes: int | None) -> bool:
        return classes == (2 if outputs == 1 else outputs)

    def start(self, labels: Labels, outputs: int) -> np.ndarray:
        totals = np.bincount(labels.y.astype(np.int64), labels.weight, max(outputs, 2))
        logs = np.log(np.maximum(totals / totals.sum(), 1e-15))
        return logs[1:] - logs[0] if outputs == 1 else logs

    def gradient_writer(self, labels: Labels, scores: np.ndarray, planes: np.ndarray, team: Team) -> Callable[[], None]:
        if len(scores) == 1:
            return super().gradient_writer(labels, scores, planes, team)
        job = Gradients(labels, scores, planes)
        job.scratch = aligned((team.threads, len(scores) * LANES), np.float64)
        return job.writer(_write_softmax, team)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] == 1:
            return 1 / (1 + np.exp(np.minimum(scores * (1, -1), 700)))
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)
