"""Metrics of a run's scores. Rows in memory, or few rows, are measured together; many are measured part by part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hgb.builders.row_state.partitioned_labels import page_labels
from hgb.builders.row_state.raw_scores import RawScores
from hgb.builders.row_state.row_groups import WHOLE, in_batch
from hgb.builders.row_state.train_masks import TrainMask, page_mask
from hgb.dataset.partitions import concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.errors import InputError
from hgb.jit.thread_pool import ThreadPool
from hgb.losses.loss import Labels
from hgb.metrics.metric_definition import METRICS
from hgb.metrics.metric_registry import Metric
from hgb.training.training_set import PartitionedRows

GATHERED_ROWS, GATHERED_SCORES = 100_000, 500_000

_BYTES_A_SCORE = 64  # that a metric such as AUC works in


@dataclass(frozen=True)
class MeasuredRows:
    """Members whose scores are averaged, on the rows that `train_mask` holds out, or on all."""

    members: list[RawScores]
    train_mask: TrainMask | None = None

    def mark(self) -> int:
        """Tell the pages which rows are measured, and return how many."""
        return self.members[0].partitions.sum(_mark_held_out, self.train_mask)

    def labels(self) -> list[Labels]:
        return self.members[0].partitions.map(lambda page: page_labels(page).take(_measured(page)))

    def map[Result](self, function: Callable[[Page, list[Page]], Result]) -> list[Result]:
        """`function(page, its sibling in each member)`."""
        partitions = [member.partitions for member in self.members]
        return partitions[0].map_beside(partitions, function, changes=False)


def _mark_held_out(page: Page, train_mask: TrainMask | None) -> int:
    if train_mask is None:
        return page.rows
    page["held out"] = np.flatnonzero(~page_mask(page, train_mask)).astype(np.int32)
    return len(page["held out"])


def _measured(page: Page, batch: int | None = None) -> np.ndarray | slice:
    rows = page.get("held out")
    if batch is None:
        return slice(page.rows) if rows is None else rows
    return np.flatnonzero(in_batch(page, batch)) if rows is None else rows[in_batch(page, batch)[rows]]


def _scores(page: Page, sibling_pages: list[Page], batch: int | None = None) -> np.ndarray:
    rows = _measured(page, batch)
    own = [
        sibling["scores"][:, rows] if isinstance(rows, slice) else sibling["scores"].take(rows, axis=1)
        for sibling in sibling_pages
    ]
    if len(own) > 1:
        return sum(own[1:], own[0]) / len(own)
    return own[0] if own[0].flags.writeable else own[0].copy()  # or it would keep a file mapped


def _labels_and_scores(page: Page, sibling_pages: list[Page], batch: int | None) -> tuple[Labels, np.ndarray]:
    return page_labels(page).take(_measured(page, batch)), _scores(page, sibling_pages, batch)


def measurer(
    folds: list[MeasuredRows], source: PartitionedRows, metric: Metric, name: str, spare: float, pool: ThreadPool
) -> Callable[[], float]:
    """The metric of the folds' rows together. They are some of those of `source`."""
    rows = sum(fold.mark() for fold in folds)
    many = spare < np.inf and (rows > GATHERED_ROWS or rows * metric.outputs > GATHERED_SCORES)
    if many and (metric.power or metric.by_query):
        return partial(_mean, folds, metric, source.labels.group_batches)
    if many and rows * metric.outputs * _BYTES_A_SCORE > spare:
        means = [own for own, definition in METRICS.items() if definition.power or definition.by_query]
        raise InputError(
            f"metric={metric.name!r} cannot be summed over pages or workers, and the {rows:,} rows of {name!r} do not "
            f"fit `memory_limit`. Measure fewer rows, or use one of {', '.join(means)}."
        )
    measure = metric.bind(gathered_labels(folds), pool)
    return lambda: measure(gathered_scores(folds))


def gathered_labels(folds: list[MeasuredRows]) -> Labels:
    """Of folds that a `measurer` has marked."""
    return Labels.joined([part for fold in folds for part in fold.labels()])


def gathered_scores(folds: list[MeasuredRows]) -> np.ndarray:
    return concatenated([part for fold in folds for part in fold.map(_scores)], axis=1)


def _weighted(metric: Metric, labels: Labels, scores: np.ndarray) -> tuple[float, float]:
    """Some rows' part of a mean, and their weight in it."""
    if not len(labels.y):
        return 0.0, 0.0
    weight = np.ones(len(labels.y)) if labels.weight is None else labels.weight
    if metric.by_query and labels.group is not None:  # a query weighs as its mean row
        _, queries, sizes = np.unique(labels.group, return_inverse=True, return_counts=True)
        weight = weight / sizes[queries]
    total = weight.sum()
    return total * metric.bind(labels, ThreadPool(1))(scores) ** (metric.power or 1) if total else 0.0, total


def _mean(folds: list[MeasuredRows], metric: Metric, group_batches: int) -> float:
    parts, local = [], WHOLE if metric.by_query else None
    for fold in folds:
        parts += fold.map(
            lambda page, sibling_pages: _weighted(metric, *_labels_and_scores(page, sibling_pages, local))
        )
        for batch in range(group_batches if metric.by_query else 0):
            labels, scores = zip(*fold.map(partial(_labels_and_scores, batch=batch)), strict=True)
            parts.append(_weighted(metric, Labels.joined(labels), np.hstack(scores)))
    total, weight = np.sum(parts, axis=0)
    return float((total / weight) ** (1 / (metric.power or 1)))
