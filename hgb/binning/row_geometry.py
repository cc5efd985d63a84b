"""Sums and distances over rows as points. A matrix of points is (coordinates, rows).

Each row's result is added up in a fixed order, so it does not depend on the other rows or on the threads.
"""

import numpy as np

from hgb.jit.decorators import inline, kernel
from hgb.jit.ops import Vector, convert, load, minimum, popcount, splat, sqrt, store, to_bitmask
from hgb.jit.structs import Float32Array, Float32Array2D, Int64Array, Int64Array2D, Struct, round_up
from hgb.jit.vector_math import exp

NEIGHBOUR_COUNTS = 1, 5, 30

_LANES = 32
_MOST_NEIGHBOURS = max(NEIGHBOUR_COUNTS)
_STORED_BLOCK = 512  # stored rows that stay in the cache while many points are compared with them
_POINTS_AT_ONCE = 256


def _padded(points: np.ndarray, filler: float = 0.0) -> np.ndarray:
    padded = np.full((len(points), round_up(points.shape[1], _LANES)), filler, np.float32)
    padded[:, : points.shape[1]] = points
    return padded


class _WeightedSums(Struct):
    weights: Float32Array2D
    points: Float32Array2D
    out: Float32Array2D


@kernel
def _add_weighted(job: _WeightedSums) -> None:
    for first in range(0, job.points.shape[1], _LANES):
        for feature in range(len(job.weights)):
            total = splat(0.0, np.float32, _LANES)
            for at in range(len(job.points)):
                total += load(job.points[at], first, _LANES) * job.weights[feature, at]
            store(job.out[feature], first, total)


def weighted_sums(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`weights @ points`."""
    job = _WeightedSums(weights=np.ascontiguousarray(weights, np.float32), points=_padded(points))
    job.out = np.empty((len(weights), job.points.shape[1]), np.float32)
    _add_weighted(job)
    return job.out[:, : points.shape[1]]


class _PointPairs(Struct):
    lanes: Float32Array2D  # points, padded
    singles: Float32Array2D  # (rows, coordinates) of the points that they are compared with
    out: Float32Array2D  # by single
    nearest: Int64Array2D
    lane_ids: Int64Array  # a point is no neighbour of one with the same id; empty if there are none
    single_ids: Int64Array


@inline
def _squared_distances(points: Float32Array2D, first: int, single: Float32Array) -> Vector:
    total = splat(0.0, np.float32, _LANES)
    for at in range(len(single)):
        gap = load(points[at], first, _LANES) - single[at]
        total += gap * gap
    return total


@kernel
def _find_similarities(job: _PointPairs) -> None:
    for first in range(0, job.lanes.shape[1], _LANES):
        for single in range(len(job.singles)):
            distance = convert(sqrt(_squared_distances(job.lanes, first, job.singles[single])), np.float64)
            store(job.out[single], first, convert((distance + 1.0) * exp(distance * -1.0), np.float32))


def similarities(stored: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(stored rows, rows), by the Matérn 3/2 kernel."""
    job = _PointPairs(lanes=_padded(points), singles=np.ascontiguousarray(stored.T))
    job.out = np.empty((stored.shape[1], job.lanes.shape[1]), np.float32)
    _find_similarities(job)
    return job.out[:, : points.shape[1]]


def _in_pieces(points: np.ndarray) -> list[slice]:
    return [slice(first, first + _POINTS_AT_ONCE) for first in range(0, max(points.shape[1], 1), _POINTS_AT_ONCE)]


def kernel_sums(stored: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`weights @ similarities(stored, points)`."""
    return np.hstack([weighted_sums(weights, similarities(stored, points[:, rows])) for rows in _in_pieces(points)])


@inline
def _insert(distances: Float32Array, nearest: Int64Array, distance: float, row: int) -> None:
    at = len(distances) - 1
    while at and distances[at - 1] > distance:
        distances[at], nearest[at] = distances[at - 1], nearest[at - 1]
        at -= 1
    distances[at], nearest[at] = distance, row


@kernel
def _find_nearest(job: _PointPairs) -> None:
    for block in range(0, job.lanes.shape[1], _STORED_BLOCK):
        for single in range(len(job.singles)):
            distances, last = job.out[single], job.out.shape[1] - 1
            for first in range(block, minimum(block + _STORED_BLOCK, job.lanes.shape[1]), _LANES):
                found = _squared_distances(job.lanes, first, job.singles[single])
                closer = to_bitmask(found < distances[last])
                while closer:
                    lane = popcount((closer & -closer) - 1)
                    closer &= closer - 1
                    is_kept_apart = len(job.lane_ids) and job.lane_ids[first + lane] == job.single_ids[single]
                    if found[lane] < distances[last] and not is_kept_apart:
                        _insert(distances, job.nearest[single], found[lane], first + lane)


def neighbour_means(
    stored: np.ndarray, targets: np.ndarray, points: np.ndarray, ids: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """For each of `NEIGHBOUR_COUNTS` in turn: the mean distance of so many nearest rows, and then their mean `targets`.

    `ids` are those of the stored rows and of the points. Rows with the same id are not neighbours.
    """
    job, means = _PointPairs(lanes=_padded(stored, np.inf)), []
    for rows in _in_pieces(points):
        job.singles = np.ascontiguousarray(points[:, rows].T)
        job.out = np.full((len(job.singles), _MOST_NEIGHBOURS), np.inf, np.float32)
        job.nearest = np.zeros(job.out.shape, np.int64)
        if ids is not None:
            job.lane_ids, job.single_ids = ids[0], ids[1][rows]
        _find_nearest(job)
        values = np.where(job.out < np.inf, [np.sqrt(job.out), *targets[:, job.nearest]], np.nan)
        totals = np.cumsum(values, axis=2)
        means.append(np.vstack([totals[:, :, count - 1] / count for count in NEIGHBOUR_COUNTS]))
    return np.hstack(means)
