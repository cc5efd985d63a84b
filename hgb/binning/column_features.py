"""Which features a column gives, decided from summaries of its rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.binning import quantiles
from hgb.binning.binarize import MAX_BINS
from hgb.binning.features import CALENDAR_PARTS, Calendar, Feature, LargeInteger, Levels, Number, Rank
from hgb.binning.text_features import TextLength
from hgb.io.formats.arrays import is_sparse
from hgb.jit.thread_pool import ThreadPool
from hgb.table.table import Categories, Column, ColumnSpec, Numbers, Table

LevelTotals = Callable[[], tuple[list[str], np.ndarray]]
Tally = Callable[[bool], tuple[Numbers, np.ndarray]]  # of every row, or else of the sample

_UNFITTED = np.zeros(0)
_DAYS_FOR_PART = {"time": 0, "hour": 2, "weekday": 14, "day of month": 62, "day of year": 400}  # else it never repeats


def plain_numbers(table: Table) -> list[Feature]:
    """The unfitted features of a matrix whose columns need no look of their own, as it may have millions. Else none."""
    matrix = table.matrix
    if matrix is None or _has_large_integers(matrix.data if is_sparse(matrix) else matrix):
        return []
    return [Number(index, _UNFITTED) for index in range(len(table.schema.columns))]


def unfitted_feature(
    index: int, spec: ColumnSpec, column: Column, rows: int, max_bins: int, level_totals: LevelTotals, tally: Tally
) -> Iterator[Feature]:
    """Of `column`, only its type and its least and greatest values matter."""
    if isinstance(column, Numbers):
        large = _has_large_integers(column.values)
        yield LargeInteger(index, large_integer_edges(tally, rows, max_bins)) if large else Number(index, _UNFITTED)
    elif spec.kind == "text":
        yield TextLength(index, _UNFITTED)
    elif spec.order:
        yield Rank(index, list(spec.order), _UNFITTED)
    elif isinstance(column, Categories):
        yield Levels(index, _commonest_levels(*level_totals(), max_bins - 1))
    else:
        times = column.values[~np.isnat(column.values)]
        days = (times.max() - times.min()) / np.timedelta64(1, "D") if len(times) else 0
        yield from (Calendar(index, part, _UNFITTED) for part in CALENDAR_PARTS if days >= _DAYS_FOR_PART[part])


def with_edges(features: list[Any], edges: Iterable[np.ndarray]) -> list[Feature]:
    """`edges` are those of the features that are cut as floats, in order."""
    found = iter(edges)

    def cut(feature: Any) -> Feature:
        return Number(feature.column, next(found)) if type(feature) is Number else replace(feature, edges=next(found))

    return [feature if feature.float_edges is None else cut(feature) for feature in features]


def may_merge_values(feature: Feature, max_bins: int = MAX_BINS) -> bool:
    """Whether more bins could tell more of its values apart. Common values take two bins' worth each."""
    return not feature.categorical and feature.n_bins > max_bins // 3


def finer_features(feature: Any, edges: np.ndarray) -> list[Feature]:
    """Copies of `feature` that hold those of the many `edges` that it lacks, so that each one's bins fit a byte.

    The edges are dealt out in turn. Each copy then spans the whole column, and serves a tree that draws no other.
    """
    if len(edges) <= len(feature.edges):
        return []
    # Each of its own edges stands in for one, and no two for the same.
    steps = np.arange(len(feature.edges))
    taken = np.maximum.accumulate(np.searchsorted(edges, feature.edges) - steps)
    rest = np.delete(edges, np.minimum(taken, len(edges) - len(steps)) + steps)
    count = -(-len(rest) // (MAX_BINS - 1))
    return [replace(feature, edges=rest[first::count].copy()) for first in range(count)]


def _has_large_integers(values: np.ndarray) -> bool:
    wide = values.dtype.kind in "iu" and values.itemsize == 8 and values.size > 0
    return wide and max(int(values.max()), -int(values.min())) > 2**52


def large_integer_edges(tally: Tally, rows: int, max_bins: int) -> np.ndarray:
    """Cut the ranks, which are exact as floats."""
    found, weights = tally(False)
    if rows > quantiles.SAMPLE_ROWS and len(weights) <= max_bins:
        found, weights = tally(True)
    distinct = found.values.astype(np.dtype(found.values.dtype.kind + "8"))
    [(edges, _)] = quantiles.cut_columns([Numbers(np.arange(len(distinct)))], weights, max_bins, ThreadPool(1))
    ranks = edges.astype(np.int64)
    low, high = distinct[ranks], distinct[ranks + 1]
    return (low >> 1) + (high >> 1) + (low & high & 1)


def rarer_levels(feature: Levels, column: Categories) -> list[Feature]:
    """Features that tell apart the levels for which `feature` has no bin, as the two digits of a number do.

    A level of one row is left out: it is likely an id, which no later row has.
    """
    counts, binned = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:], set(feature.levels)
    counts[(counts < 2) | np.array([level in binned for level in column.levels], bool)] = 0
    levels = _commonest_levels(column.levels, counts, MAX_BINS**2)
    if not levels:
        return []
    base = -(-len(levels) // MAX_BINS)
    high = Rank(feature.column, levels, np.arange(base, len(levels), base) - 0.5)
    digits = [levels[digit::base] for digit in range(base)]
    ends = np.cumsum([len(own) for own in digits[:-1]]) - 0.5
    return [high] if base == 1 else [high, Rank(feature.column, [level for own in digits for level in own], ends)]


def _commonest_levels(levels: list[str], totals: np.ndarray, limit: int) -> list[str]:
    """The levels that get a bin each. Those that tie at the limit all go without, so that names do not matter."""
    floor = np.partition(totals, -limit - 1)[-limit - 1] if len(totals) > limit else 0
    return [levels[code] for code in np.flatnonzero(totals > floor)]
