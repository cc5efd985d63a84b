"""Choosing bin edges: one bin a value where the values are few, else bins of about equal weight."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hgb.binning.binarize import MAX_BINS, Edges, find_bin
from hgb.binning.column_views import ColumnViewArray, column_views, read
from hgb.jit.decorators import inline, kernel
from hgb.jit.ops import load_at, maximum, minimum, where
from hgb.jit.rng import uniforms
from hgb.jit.structs import Float64Array, Float64Array2D, Int64Array, Struct
from hgb.jit.thread_pool import ThreadPool
from hgb.table.table import Numbers, is_missing

SAMPLE_ROWS = 200_000
WIDE_TABLE = 2000  # from this many columns, the mostly zero ones get fewer bins

_GROUP_VALUES = 1 << 20  # sorted together
_CHUNK = 1 << 13


class ColumnEdges(NamedTuple):
    edges: np.ndarray
    values: np.ndarray  # if each has a bin


class _ColumnSample(Struct):
    """Some columns' values at the sampled rows, and the edges chosen from them."""

    views: ColumnViewArray
    rows: Int64Array
    row_weights: Float64Array  # by row of the table; 0 outside the sample
    values: Float64Array2D  # NaN where missing; the last place is for a sparse column's absent zeros
    weights: Float64Array2D  # empty when all are 1
    merged: Float64Array  # room for the weights of one column's distinct values
    total_weight: float
    max_bins: int
    wide: bool
    edges: Float64Array2D
    edge_counts: Int64Array
    distinct: Int64Array  # how many values a column has, if each got a bin


@kernel
def _gather(job: _ColumnSample) -> None:
    for start in range(0, len(job.rows), 256):
        for column in range(len(job.views)):
            view, values = job.views[column], job.values[column]
            for at in range(start, minimum(start + 256, len(job.rows))):
                values[at] = read(view, job.rows[at])


@kernel
def _gather_stored(job: _ColumnSample) -> None:
    for column in range(len(job.views)):
        view, values, weights = job.views[column], job.values[column], job.weights[column]
        rest = job.total_weight
        for at in range(view.stored):
            weights[at] = job.row_weights[load_at(view.rows + 4 * at, np.int32)]
            values[at] = where(weights[at] > 0, read(view, at), np.nan)
            rest -= weights[at]
        if rest > job.total_weight * 1e-12:
            values[len(values) - 1], weights[len(values) - 1] = 0.0, rest


@inline
def _midway(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return where((middle < high) & (middle >= low), middle, low)


@kernel
def _choose(job: _ColumnSample) -> None:
    """Merge each sorted column's equal values in place, then cut it."""
    for column in range(len(job.values)):
        values, weights = job.values[column], job.merged
        distinct, total, zeros = 0, 0.0, 0.0
        for at in range(len(values)):
            value = values[at]
            if value != value:
                break
            weight = job.weights[column, at] if len(job.weights) else 1.0
            if distinct and value == values[distinct - 1]:
                weights[distinct - 1] += weight
            else:
                values[distinct], weights[distinct] = value, weight
                distinct += 1
            total += weight
            zeros += where(value == 0, weight, 0.0)
        bins = job.max_bins
        if job.wide and zeros > 0.9 * total:
            bins = minimum(bins, maximum(8, int((total - zeros) / 32)))
        job.distinct[column] = where(distinct <= bins, distinct, 0)
        job.edge_counts[column] = _cut(values[:distinct], weights, total, bins, job.edges[column])


@inline
def _cut(values: Float64Array, weights: Float64Array, total: float, bins: int, edges: Float64Array) -> int:
    # A common value counts for two bins at most: that keeps it apart and leaves the other bins to the rest.
    fraction, cap = total / bins, np.inf
    while len(values) > bins and fraction < 0.495 * cap:
        cap, capped = 2 * fraction, 0.0
        for at in range(len(values)):
            capped += minimum(weights[at], cap)
        fraction = capped / bins
    count, below, boundary = 0, 0.0, 0.0
    for at in range(len(values)):
        weight = minimum(weights[at], cap)
        centre = below + weight / 2
        if len(values) <= bins or centre >= boundary:
            if at and count < bins - 1:
                edges[count] = _midway(values[at - 1], values[at])
                count += 1
            boundary = (int(centre / fraction) + 1) * fraction
        below += weight
    return count


def sample(
    rows: int, weight: np.ndarray | None, whole: tuple[int, float], first_row: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows drawn by a hash of their number in proportion to their weight, and the weight that each stands for.

    `whole` gives the rows and the weight of the table that they are a part of. The parts' samples make up the table's.
    """
    if whole[0] <= SAMPLE_ROWS:
        return np.arange(rows), weight
    step = whole[1] / SAMPLE_ROWS
    chosen = np.flatnonzero(uniforms(0, 0, rows, first_row) < (1 if weight is None else weight) / step)
    return chosen, None if weight is None else np.maximum(weight[chosen] / step, 1)


def tally(column: Any, weight: np.ndarray | None) -> tuple[Numbers, np.ndarray]:
    """The distinct values in order, and the weight of each."""
    present = ~is_missing(column)
    values, places = np.unique(column.values[present], return_inverse=True)
    weights = np.bincount(places, None if weight is None else weight[present], len(values))
    return Numbers(values), weights.astype(np.float64)


def _groups(views: np.ndarray, columns: np.ndarray, rows: int, threads: int) -> Iterator[tuple[np.ndarray, int]]:
    """Columns that are sorted as one array, and that array's width."""
    sparse_widths = 2 ** np.ceil(np.log2(views["stored"][columns] + 1)).astype(np.int64)
    widths = np.where(views["rows"][columns] != 0, sparse_widths, 0)
    for width in sorted(set(widths.tolist())):
        alike = columns[widths == width]
        size = max(1, min(_GROUP_VALUES // max(width or rows, MAX_BINS), -(-len(alike) // threads)))
        for start in range(0, len(alike), size):
            yield alike[start : start + size], width


def _summarise(
    views: np.ndarray, width: int, rows: np.ndarray, weight: np.ndarray | None, template: dict
) -> list[ColumnEdges]:
    count = len(views)
    job = _ColumnSample(views=views, rows=rows, merged=np.empty(width or len(rows)), **template)
    job.edges, job.edge_counts, job.distinct = np.empty((count, job.max_bins)), *np.empty((2, count), np.int64)
    if width:
        job.values, job.weights = np.full((count, width), np.nan), np.zeros((count, width))
        _gather_stored(job)
    else:
        job.values = np.empty((count, len(rows)))
        _gather(job)
    if width or weight is not None:
        order = np.argsort(job.values, axis=1)
        job.values = np.take_along_axis(job.values, order, axis=1)
        job.weights = np.take_along_axis(job.weights, order, axis=1) if weight is None or width else weight[order]
    else:
        job.values.sort(axis=1)
    _choose(job)
    sizes = zip(job.edges, job.edge_counts.tolist(), job.values, job.distinct.tolist(), strict=True)
    return [ColumnEdges(edges[:size].copy(), values[:distinct].copy()) for edges, size, values, distinct in sizes]


class _Check(Struct):
    views: ColumnViewArray
    known: Edges
    rows: int
    incomplete: Int64Array


@kernel
def _check_values(job: _Check, chunk: int) -> None:
    for column in range(len(job.views)):
        view, tree = job.views[column], job.known.table[job.known.starts[column] :]
        for at in range(chunk * _CHUNK, minimum((chunk + 1) * _CHUNK, where(view.rows != 0, view.stored, job.rows))):
            value = read(view, at)
            if value == value and tree[15 + find_bin(tree, value)] != value:
                job.incomplete[column] = 1


def incomplete(views: np.ndarray, known: list[np.ndarray], rows: int, pool: ThreadPool) -> np.ndarray:
    """1 for each column that has a value besides its `known` ones."""
    check = _Check(views=views, known=Edges(known), rows=rows, incomplete=np.zeros(len(known), np.int64))
    pool.parallel_for(_check_values, check, -(-rows // _CHUNK))
    return check.incomplete


def cut_rows(
    views: np.ndarray, rows: int, chosen: np.ndarray, weights: np.ndarray | None, pool: ThreadPool, **template: Any
) -> list[ColumnEdges]:
    """`_summarise` for all the columns, at the `chosen` rows."""
    found: dict[int, ColumnEdges] = {}
    if views["rows"].any():
        by_row = np.zeros(rows)
        by_row[chosen] = 1 if weights is None else weights
        template |= {"row_weights": by_row, "total_weight": by_row.sum()}

    def one_group(group: tuple[np.ndarray, int]) -> None:
        summaries = _summarise(views[group[0]], group[1], chosen, weights, template)
        found.update(zip(group[0].tolist(), summaries, strict=True))

    threads = pool.threads if len(chosen) * len(views) > _GROUP_VALUES // 8 else 1
    groups = _groups(views, np.arange(len(views)), len(chosen), threads)
    (pool if threads > 1 else ThreadPool(1)).map(one_group, groups)
    return [found[column] for column in range(len(views))]


def cut_columns(
    columns: Sequence[Numbers], weights: np.ndarray | None, max_bins: int, pool: ThreadPool, wide: bool = False
) -> list[ColumnEdges]:
    """Each column's edges from all its rows, and its values if each has a bin."""
    views, rows = column_views(columns), len(columns[0].values)
    return cut_rows(views.records, rows, np.arange(rows), weights, pool, max_bins=max_bins, wide=wide)
