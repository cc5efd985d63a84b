"""Fits the straight lines in time that boosting starts from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hgb.binning.features import ColumnCache
from hgb.builders.row_state.train_masks import TrainMask
from hgb.losses.loss import Labels, Loss, gradients_at
from hgb.model.trend import Trend, as_floats
from hgb.training.feature_engineering.point_sample import drawn_rows
from hgb.training.training_set import TrainingSet

SAMPLED_ROWS = 200_000
MOST_LINES = 5000

_FEWEST_LINE_ROWS = 10
_TAIL = 0.001  # of the times at each end, which may be mistakes
_NEWTON_STEPS = 8
_LARGEST_STEP = 1.0  # for a loss that is not a squared error


def can_have_trend(loss: Loss) -> bool:
    return not loss.couples_rows and loss.kind(1) != "ranking" and loss.name != "custom"


class FittedTrend(NamedTuple):
    trend: Trend | None  # None if the rows have no two times
    strength: float  # its steepest slope, in standard errors


def fit_trend(train_set: TrainingSet, column: int, by: int | None, train_mask: TrainMask | None) -> FittedTrend:
    """From the rows that `train_mask` marks."""
    rows = drawn_rows(train_set, train_mask, 0, SAMPLED_ROWS)
    columns = ColumnCache(train_set.train.table.take(rows))
    times = as_floats(columns[column])
    if not (known := np.isfinite(times)).any():
        return FittedTrend(None, 0.0)
    first, last = np.quantile(times[known], [_TAIL, 1 - _TAIL])
    if not 0 < (span := last - first) < 1e300:
        return FittedTrend(None, 0.0)
    levels = []
    if by is not None:
        counts = np.bincount(columns[by].codes + 1, minlength=len(columns[by].levels) + 1)[1:]
        codes = np.argsort(-counts, kind="stable")[:MOST_LINES]
        levels = [columns[by].levels[code] for code in codes if counts[code] >= _FEWEST_LINE_ROWS]
    trend = Trend(column, by, levels, np.zeros(0), np.zeros(0), np.array([first, last]), damping=0.0)
    lines, labels = trend.lines(columns)[known], train_set.train.labels.take(rows[known])
    places = (times[known].clip(first, last) - first) / span
    sizes = np.bincount(lines, minlength=len(levels) + 1)
    centres = (np.bincount(lines, places, len(sizes)) + 1e-9 * places.mean()) / (sizes + 1e-9)
    slopes, errors = _slopes(train_set.loss, labels, train_set.outputs, lines, places - centres[lines], len(sizes))
    trend = replace(trend, origins=first + centres * span, slopes=np.ascontiguousarray(slopes.T) / span)
    return FittedTrend(trend, float((abs(slopes) / errors).max()))


def _slopes(
    loss: Loss, labels: Labels, outputs: int, lines: np.ndarray, times: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """(outputs, lines), and their standard errors. Each line has its own intercept, so a new mix is no trend."""

    def sums(terms: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(lines, own, count) for own in terms])

    is_linear = loss.kind(outputs) == "regression" and not loss.positive
    weight = np.ones(len(times)) if labels.weight is None else labels.weight
    targets = loss.encoding_targets(labels, outputs).T if is_linear else np.zeros(0)
    heights, slopes = np.zeros((2, outputs, count))
    start = loss.start(labels, outputs)[:, None] + (0 if labels.offset is None else labels.offset.T)
    largest = np.inf if is_linear else _LARGEST_STEP
    for _ in range(2 if is_linear else _NEWTON_STEPS):
        moved = heights[:, lines] + slopes[:, lines] * times
        if is_linear:
            hessians, gradients = np.broadcast_to(weight, moved.shape), weight * (moved - targets)
        else:
            hessians, gradients = gradients_at(loss, labels, start + moved)
        totals = sums(hessians) + 1e-12
        centred = times - (means := sums(hessians * times) / totals)[:, lines]
        precisions = sums(hessians * centred**2) + 1e-12
        own = slopes - sums(gradients * centred) / precisions
        noise = (gradients**2 / weight).sum(axis=1, keepdims=True) / (hessians / weight).sum(axis=1, keepdims=True)
        step = (_shrunk(own, precisions, noise) - slopes).clip(-largest, largest)
        heights -= (sums(gradients) / totals + step * means).clip(-largest, largest)
        slopes += step
    return slopes, np.sqrt(noise / precisions) + 1e-300


def _shrunk(slopes: np.ndarray, precisions: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Towards the common slope, by as much as the lines' differences are chance (DerSimonian and Laird)."""
    total = precisions.sum(axis=1, keepdims=True)
    common = (slopes * precisions).sum(axis=1, keepdims=True) / total
    others = np.count_nonzero(precisions > 1e-9, axis=1, keepdims=True) - 1
    excess = (precisions * (slopes - common) ** 2).sum(axis=1, keepdims=True) - others * noise
    variance = excess.clip(0) / (total - (precisions**2).sum(axis=1, keepdims=True) / total + 1e-12)
    return common + (slopes - common) * variance * precisions / (variance * precisions + noise + 1e-300)
