"""A sample of the training rows as points with targets, from which features of many columns are fitted."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from hgb.binning.features import ColumnCache
from hgb.binning.joint_features import Standardiser
from hgb.builders.row_state.partitioned_labels import page_labels
from hgb.builders.row_state.train_masks import TrainMask, page_mask
from hgb.dataset.partitions import concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.rng import uniforms
from hgb.losses.loss import Labels
from hgb.table.table import Categories, Table, is_missing
from hgb.training.feature_engineering.target_encoding import TargetEncoder
from hgb.training.training_set import TrainingSet

MOST_COORDINATES = 128
_ROWS_A_COORDINATE = 10  # with fewer, a linear fit learns the rows by heart
_MOST_LEVELS = 24
_TAIL = 0.005  # of the rows at each end of a number, which are clipped so that no outlier leads a fit
_KNOTS = 33
_LARGEST = 1e150  # that can be squared
_HEAVIEST = 100  # times the median weight

_one_at_a_time = threading.Lock()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """So that `n_jobs` holds, and sums keep their order. The limit is the whole process's, hence the lock."""
    with _one_at_a_time, _blas().limit(limits=1, user_api="blas"):
        yield


@dataclass(frozen=True)
class PointSample:
    rows: np.ndarray  # in random order, as is all that follows
    labels: Labels
    standardiser: Standardiser
    points: np.ndarray  # (coordinates, rows)
    importance: np.ndarray  # by coordinate, that of its column
    targets: np.ndarray  # (channels, rows), centred and with a mean square of 1 in all
    weight: np.ndarray  # with a mean of 1

    def scaled_by_importance(self) -> PointSample:
        """For distances: useful columns count for more, and the points' mean square length is 1."""
        factors = self.importance**0.25
        factors /= np.sqrt((self.points.var(axis=1) * factors**2).sum())
        scaling = self.standardiser.scaling * np.vstack([np.ones((3, len(factors))), factors])
        points = (self.points * factors[:, None]).astype(np.float32)
        return replace(self, standardiser=replace(self.standardiser, scaling=scaling), points=points)


def draw_points(
    train_set: TrainingSet,
    importance: dict[int, float],
    train_mask: TrainMask | None,
    seed: int,
    size: int,
    by_rank: bool,
) -> PointSample | None:
    """About `size` of the rows that `train_mask` marks. None if no column or no target varies among them."""
    rows = drawn_rows(train_set, train_mask, seed, size)
    if len(rows) < 2:
        return None
    rows = rows[np.argsort(uniforms(seed, 6, len(rows)), kind="stable")]
    table, labels = train_set.train.table.take(rows), train_set.train.labels.take(rows)
    encoder = TargetEncoder.of(train_set.loss, train_set.train.labels.learned(train_mask), train_set.outputs)
    weight = np.ones(len(rows)) if labels.weight is None else labels.weight
    weight = np.minimum(weight / np.median(weight), _HEAVIEST)
    targets = encoder.encoder(labels)[:, encoder.channels].T.astype(np.float64)
    targets -= np.average(targets, axis=1, weights=weight)[:, None]
    standardiser = _standardiser(table, sorted(importance, key=lambda column: -importance[column]), _KNOTS * by_rank)
    if standardiser is None or not targets.any():
        return None
    if not train_set.loss.classifies:  # columns may have unlike units
        targets /= np.maximum(abs(targets).max(axis=1, keepdims=True), 1e-300)
    targets /= np.sqrt((targets**2).sum(axis=0).mean())
    sizes = [span.stop - span.start for span in standardiser.spans]
    by_coordinate = np.repeat([importance[column] for column in standardiser.columns], sizes)
    points = standardiser.points(ColumnCache(table))
    return PointSample(rows, labels, standardiser, points, by_coordinate, targets, weight / weight.mean())


def drawn_rows(train_set: TrainingSet, train_mask: TrainMask | None, seed: int, size: float) -> np.ndarray:
    """Of a sample of about `size` rows, those that have weight and that `train_mask` marks."""
    return concatenated(train_set.partitions.map(_drawn_rows, train_mask, seed, size / train_set.bins.rows))


def _drawn_rows(page: Page, train_mask: TrainMask | None, seed: int, fraction: float) -> np.ndarray:
    drawn = uniforms(seed, 5, page.rows, page.first_row) < fraction
    if train_mask is not None:
        drawn &= page_mask(page, train_mask)
    if (weight := page_labels(page).weight) is not None:
        drawn &= weight > 0
    return page.first_row + np.flatnonzero(drawn)


def _standardiser(table: Table, wanted: list[int], knot_count: int) -> Standardiser | None:
    """Of those of the `wanted` columns that vary, as far as there are coordinates for them."""
    cache, columns, levels, knots = ColumnCache(table), [], [], []
    scaling: list[Any] = []
    most = np.clip(table.rows // _ROWS_A_COORDINATE, 8, MOST_COORDINATES)
    for index in wanted:
        column, own_knots = cache[index], np.zeros((2, knot_count))
        if isinstance(column, Categories):
            names, own = _level_scaling(column)
        else:
            values = column.values[~is_missing(column)].astype(np.float64)
            names, values = [], np.sort(values[abs(values) < _LARGEST])
            if knot_count and len(values):
                own_knots = _normal_scores(values, knot_count)
                values = np.interp(values, *own_knots)
            own = _number_scaling(values)
        if own and len(scaling) + len(own) <= most:
            columns.append(index)
            levels.append(names)
            knots.append(own_knots)
            scaling += own
    return Standardiser(columns, levels, np.array(knots), np.array(scaling, np.float64).T.copy()) if columns else None


def _level_scaling(column: Categories) -> tuple[list[str], list[Any]]:
    rows, counts = len(column.codes), np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:]
    codes = [code for code in np.argsort(-counts, kind="stable")[:_MOST_LEVELS] if 1 < counts[code] < rows]
    return [column.levels[code] for code in codes], [(0, 1, counts[code] / rows, 1) for code in codes]


def _normal_scores(rising: np.ndarray, count: int) -> np.ndarray:
    """(2, count): some of the values, and where their ranks lie in a normal distribution."""
    normal = NormalDist()
    knots = rising[[int(normal.cdf(score) * len(rising)) for score in np.linspace(-3, 3, count)]]
    ranks = (np.searchsorted(rising, knots) + np.searchsorted(rising, knots, "right")) / 2 / len(rising)
    return np.array([knots, list(map(normal.inv_cdf, ranks))])


def _number_scaling(rising: np.ndarray) -> list[Any]:
    """Empty if the values are all alike."""
    if not len(rising) or rising[-1] - rising[0] < 1 / _LARGEST:
        return []
    tail = int(len(rising) * _TAIL)
    if rising[-1 - tail] - rising[tail] > 1 / _LARGEST:
        rising = rising.clip(rising[tail], rising[-1 - tail])
    return [(rising[0], rising[-1], rising.mean(), 1 / rising.std())]
