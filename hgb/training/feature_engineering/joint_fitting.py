"""Fits a family of joint features, and bins the training rows by it.

Those that store rows are cross-fitted: a training row's value comes from the other folds. Leaving out the row alone
would leak, as rows that tie would then differ by their own targets. A projection has too few weights to need this.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hgb.binning import quantiles, row_geometry
from hgb.binning.binarize import MAX_BINS
from hgb.binning.features import ColumnCache
from hgb.binning.joint_features import JointFeature, KernelScore, LinearProjection, NeighbourMean, Standardiser
from hgb.builders.row_state.train_masks import TrainMask, page_mask
from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.rng import uniforms_at
from hgb.jit.thread_pool import ThreadPool
from hgb.table.table import Numbers, Schema
from hgb.training.feature_engineering import kernel_ridge, projections
from hgb.training.feature_engineering.point_sample import PointSample, one_blas_thread
from hgb.training.feature_engineering.target_encoding import bins_of

NEIGHBOUR_ROWS = 30_000
_EDGE_ROWS = 4000
_NEW = -1  # the id of a row that was not learned from


@dataclass(frozen=True)
class Family:
    """`values(points, ids)` gives (features, rows). Training rows that share an id share a fold."""

    features: list[JointFeature]
    values: Callable[[np.ndarray, np.ndarray], np.ndarray]
    sample: PointSample
    sampled: np.ndarray  # the values of the sample's first rows


def _family(sample: PointSample, ids: np.ndarray, first: JointFeature, values: Callable, bins: int) -> Family:
    sampled = values(sample.points[:, :_EDGE_ROWS], ids[:_EDGE_ROWS])
    found = quantiles.cut_columns(list(map(Numbers, sampled)), None, min(bins, MAX_BINS), ThreadPool(1))
    features = [replace(first, index=index, edges=own.edges) for index, own in enumerate(found)]
    return Family(features, values, sample, sampled)


def _first(kind: type[JointFeature], sample: PointSample, *arrays: np.ndarray) -> JointFeature:
    own = sample.standardiser
    return kind(own.columns, own.levels, own.knots, own.scaling, 0, np.zeros(0), *arrays)


def _project(weights: np.ndarray, points: np.ndarray, _: np.ndarray) -> np.ndarray:
    return row_geometry.weighted_sums(weights, points)


def fit_projections(sample: PointSample, ids: np.ndarray, seed: int, bins: int) -> Family | None:
    with one_blas_thread():
        weights = projections.directions(sample, seed)
    if not len(weights):
        return None
    return _family(sample, ids, _first(LinearProjection, sample, weights), partial(_project, weights), bins)


def _folds(ids: np.ndarray, seed: int) -> np.ndarray:
    drawn = (uniforms_at(seed, 7, np.maximum(ids, 0)) * kernel_ridge.FOLDS).astype(np.int64)
    return np.where(ids == _NEW, kernel_ridge.FOLDS, drawn)


def _kernel_scores(
    stored: np.ndarray, weights: np.ndarray, seed: int, points: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    folds, scores = _folds(ids, seed), np.empty((weights.shape[1], len(ids)), np.float32)
    for fold, own in enumerate(weights):
        scores[:, folds == fold] = row_geometry.kernel_sums(stored, own, points[:, folds == fold])
    return scores


def fit_kernel_scores(sample: PointSample, ids: np.ndarray, seed: int, bins: int) -> Family:
    sample = sample.scaled_by_importance()
    with one_blas_thread():
        stored, weights = kernel_ridge.fit_kernel_ridge(sample, _folds(ids, seed))
    first = _first(KernelScore, sample, weights[-1].copy(), stored)
    return _family(sample, ids, first, partial(_kernel_scores, stored, weights, seed), bins)


def _neighbour_means(
    stored: np.ndarray, targets: np.ndarray, stored_folds: np.ndarray, seed: int, points: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    return row_geometry.neighbour_means(stored, targets, points, (stored_folds, _folds(ids, seed)))


def fit_neighbours(sample: PointSample, ids: np.ndarray, seed: int, bins: int) -> Family:
    sample = sample.scaled_by_importance()
    targets = sample.targets.astype(np.float32)
    first = _first(NeighbourMean, sample, targets, sample.points)
    return _family(sample, ids, first, partial(_neighbour_means, sample.points, targets, _folds(ids, seed), seed), bins)


class Fitter(NamedTuple):
    fit: Callable[[PointSample, np.ndarray, int, int], Family | None]
    sampled_rows: int
    by_rank: bool  # distances are better between ranks, which no skewed column can stretch


# By the parameter that asks for each.
FITTERS = {
    "projections": Fitter(fit_projections, projections.SAMPLED_ROWS, False),
    "neighbours": Fitter(fit_neighbours, NEIGHBOUR_ROWS, True),
    "kernel_scores": Fitter(fit_kernel_scores, kernel_ridge.SAMPLED_ROWS, True),
}


def store_bins(
    page: Page,
    array: Hashable,
    schema: Schema,
    standardiser: Standardiser,
    values: Callable[[np.ndarray, np.ndarray], np.ndarray],
    edges: list[np.ndarray],
    train_mask: TrainMask | None,
) -> None:
    """A row's id is its group's, or else its number."""
    ids = np.array(
        page.get("group_ids") if "group_ids" in page.arrays else page.first_row + np.arange(page.rows), np.int64
    )
    if train_mask is not None:
        ids[~page_mask(page, train_mask)] = _NEW
    bins, first = np.zeros((len(edges), page.bins.padded_rows), np.uint8), 0
    for points in standardiser.chunks(ColumnCache(page.table(schema))):
        stop = first + points.shape[1]
        bins[:, first:stop] = bins_of(list(values(points, ids[first:stop])), edges, ThreadPool(1))[:, : stop - first]
        first = stop
    page.keep_cold(array, bins)
