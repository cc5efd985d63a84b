"""Features and their edges, from summaries of the partitions. However the rows are divided, these are the same."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hgb.binning import quantiles
from hgb.binning.binarize import MAX_BINS
from hgb.binning.binned_matrix import Bins
from hgb.binning.column_features import (
    finer_features,
    large_integer_edges,
    may_merge_values,
    plain_numbers,
    unfitted_feature,
    with_edges,
)
from hgb.binning.column_views import ColumnViews, column_views
from hgb.binning.features import Feature, feature_views
from hgb.binning.quantiles import ColumnEdges
from hgb.dataset.bin_table import bin_page
from hgb.dataset.partitions import InMemoryPartitions, Partitions, concatenated
from hgb.dataset.storage.paged_partitions import LazySequence, Page, WorkerPages
from hgb.dataset.storage.paged_table import within
from hgb.io.types.casting import join
from hgb.jit.exact_sum import exact_sums, round_for_exact_sum, rounded
from hgb.jit.thread_pool import ThreadPool
from hgb.table.table import Categories, Column, ColumnSpec, Numbers, Schema, Table, is_missing, take

Read = Callable[[Page], Numbers]

_GATHERED_VALUES = 1 << 19  # of the sample, in one request
_A_FLOAT = Numbers(np.zeros(1))


def _weight(page: Page, total: float | None) -> np.ndarray:
    """Of the rows that have some. Given the `total` of all, they are rounded so that their sums are exact."""
    weight = page["weight"] if page.rows == page.all_rows else page["weight"][page["weight"] > 0]
    return weight if total is None else round_for_exact_sum(weight, total)


class BinMapper:
    """Summaries of the rows that have weight. Each is a sum, or the rows that a hash of their numbers picks."""

    def __init__(self, partitions: Partitions, rows: int, weighted: bool, max_bins: int, pool: ThreadPool) -> None:
        self._partitions, self._rows, self._pool = partitions, rows, pool
        self._max_bins = min(max_bins, MAX_BINS)
        self._total = None
        if weighted:
            self._total = float(rounded(partitions.sum(lambda page: exact_sums([page["weight"]])))[0])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray | None]:
        def draw(page: Page, rows: int, total: float | None) -> tuple[np.ndarray, Any]:
            weight = None if total is None else np.array(_weight(page, None))
            own, weights = quantiles.sample(page.rows, weight, (rows, total or rows), page.first_row)
            return own + page.first_row, weights

        rows, weights = zip(*self._partitions.map(draw, self._rows, self._total), strict=True)
        return concatenated(rows), None if self._total is None else concatenated(weights)

    def _sampled(self, reads: Sequence[Read]) -> list[Any]:
        def pick(page: Page, wanted: np.ndarray) -> list[Column]:
            rows = within(wanted, page.first_row, page.rows)
            return [take(read(page), rows) for read in reads]

        return [join(parts) for parts in zip(*self._partitions.map(pick, self._sample[0]), strict=True)]

    def _tally(self, read: Read, everywhere: bool) -> tuple[Numbers, np.ndarray]:
        """The distinct values of every row, or else of the sample, with their weights."""
        if not everywhere:
            return quantiles.tally(self._sampled([read])[0], self._sample[1])

        def tally(page: Page, total: float | None) -> tuple[Numbers, np.ndarray]:
            return quantiles.tally(read(page), None if total is None else _weight(page, total))

        values, weights = zip(*self._partitions.map(tally, self._total), strict=True)
        return quantiles.tally(join(values), np.concatenate(weights))

    def _summaries(
        self, reads: Sequence[Read], records: np.ndarray | None, everywhere: bool, wide: bool, max_bins: int
    ) -> list[ColumnEdges]:
        """Of every row, or else of the sample. Resident columns are read in place, through their `records`."""
        options: dict[str, Any] = {"max_bins": max_bins, "pool": self._pool, "wide": wide}
        if records is not None:
            rows, weights = self._sample
            if everywhere:
                rows = np.arange(self._rows)
                weights = None if self._total is None else self._partitions.map(_weight, self._total)[0]
            return quantiles.cut_rows(records, self._rows, rows, weights, **options)
        if everywhere:
            tallies = (self._tally(read, True) for read in reads)
            return [quantiles.cut_columns([values], weights, **options)[0] for values, weights in tallies]
        step, found = max(2, _GATHERED_VALUES // len(self._sample[0])), []
        for first in range(0, len(reads), step):
            some = [reads[at] for at in range(first, min(first + step, len(reads)))]
            found += quantiles.cut_columns(self._sampled(some), self._sample[1], **options)
        return found

    def edges(self, reads: Sequence[Read], wide: bool = False, records: np.ndarray | None = None) -> list[np.ndarray]:
        """Each column's edges, which lie midway between neighbouring values."""
        if records is None and isinstance(self._partitions, InMemoryPartitions):
            views = column_views([read(self._partitions.page) for read in reads])
            records = views.records
        found = self._summaries(reads, records, False, wide, self._max_bins)
        few = np.array([at for at, own in enumerate(found) if len(own.values) or not len(own.edges)], np.int64)
        if self._rows > quantiles.SAMPLE_ROWS and len(few):  # the sample may have missed a value that deserves a bin
            known = [found[at].values for at in few]
            if records is None:
                others = self._partitions.sum(_has_other_values, [reads[at] for at in few], known)
            else:
                others = quantiles.incomplete(records[few], known, self._rows, self._pool)
            if len(missed := few[others > 0]):
                own_records = None if records is None else records[missed]
                again = self._summaries([reads[at] for at in missed], own_records, True, wide, self._max_bins)
                for at, summary in zip(missed, again, strict=True):
                    found[at] = summary
        return [summary.edges for summary in found]

    def fit_and_bin(
        self, unfitted: list[Feature], schema: Schema, keep: Callable[[Page, Bins], None], finest: int = MAX_BINS
    ) -> list[Feature]:
        """Give edges to the features that need them, and `keep` each page's bins.

        With `finest` above 255, more features follow that bring each column up to so many bins.
        """
        floats = [at for at, feature in enumerate(unfitted) if feature.float_edges is not None]
        views = self._views(unfitted, schema)
        reads, records = _reads([unfitted[at] for at in floats], schema), views.records[floats] if views else None
        features = with_edges(unfitted, self.edges(reads, len(schema.columns) >= quantiles.WIDE_TABLE, records))
        if finest > MAX_BINS:
            features, views = features + self.finer([*filter(may_merge_values, features)], schema, finest), None
        self._partitions.map(lambda page: keep(page, bin_page(page, features, schema, views)))
        return features

    def _views(self, features: Sequence[Feature], schema: Schema) -> ColumnViews | None:
        """For rows in memory, which can afford to read each feature only once."""
        if isinstance(self._partitions, InMemoryPartitions):
            return feature_views(features, self._partitions.page.table(schema))
        return None

    def finer(self, features: Sequence[Feature], schema: Schema, bins: int) -> list[Feature]:
        """The features that bring each of these fitted ones up to `bins` bins."""
        floats = [feature for feature in features if feature.float_edges is not None]
        views = self._views(floats, schema)
        found = iter(self._summaries(_reads(floats, schema), views.records if views else None, False, False, bins))

        def edges(feature: Feature) -> np.ndarray:
            if feature.float_edges is not None:
                return next(found).edges
            tally = partial(self._tally, partial(_column, schema.names[feature.inputs[0]]))
            return large_integer_edges(tally, self._rows, bins)

        return [finer for feature in features for finer in finer_features(feature, edges(feature))]

    def unfitted_features(self, table: Table) -> list[Feature]:
        if numbers := plain_numbers(table):
            return numbers
        schema = table.schema
        unfitted: list[Feature] = []
        for index, parts in enumerate(zip(*self._partitions.map(_extremes, schema), strict=True)):
            column = Categories(np.zeros(0), []) if parts[0] is None else join(parts)
            totals = partial(level_totals, self._partitions, schema, index, self._total)
            tally = partial(self._tally, partial(_column, schema.names[index]))
            unfitted += unfitted_feature(
                index, schema.columns[index], column, self._rows, self._max_bins, totals, tally
            )
        return unfitted


def _reads(features: Sequence[Feature], schema: Schema) -> Sequence[Read]:
    return LazySequence(len(features), lambda at: partial(_read, features[at], _needed(schema, features[at])))


def _needed(schema: Schema, feature: Feature) -> dict[int, str]:
    """So that a message about one feature does not carry a schema of thousands of columns."""
    return {index: schema.names[index] for index in feature.inputs}


def _read(feature: Feature, names: dict[int, str], page: Page) -> Numbers:
    columns: Any = {index: page.column(name) for index, name in names.items()}
    return feature.read(columns)


def _column(name: str, page: Page) -> Any:
    return page.column(name)


def _has_other_values(page: Page, reads: list[Read], known: list[np.ndarray]) -> np.ndarray:
    found = []
    for read, values in zip(reads, known, strict=True):
        views = column_views([read(page)])
        found.append(quantiles.incomplete(views.records, [values], page.rows, page.pool))
    return np.concatenate(found)


def level_totals(
    partitions: Partitions, schema: Schema, index: int, total: float | None = None
) -> tuple[list[str], np.ndarray]:
    """A category column's levels in order, with the rows of each; or their weight, given the `total` of all."""
    parts = [part for part in partitions.call(_level_totals, schema.names[index], total) if part]
    if len(parts) == 1:
        return parts[0]
    totals: dict[str, float] = {}
    for levels, weights in parts:
        for level, weight in zip(levels, weights.tolist(), strict=True):
            totals[level] = totals.get(level, 0) + weight
    levels = sorted(totals)
    return levels, np.array([totals[level] for level in levels])


def _level_totals(worker_pages: WorkerPages, name: str, total: float | None) -> tuple[list[str], np.ndarray] | None:
    if not worker_pages.pages:
        return None
    first = worker_pages.pages[0].column(name)
    assert isinstance(first, Categories)
    levels = first.levels
    totals = np.zeros((worker_pages.threads, len(levels) + 1))

    def add(page: Page, thread: int) -> None:
        np.add.at(totals[thread], _column(name, page).codes, 1.0 if total is None else _weight(page, total))

    worker_pages.parallel_map(add)
    return levels, totals.sum(axis=0)[:-1]


def _extremes(page: Page, schema: Schema) -> list[Column | None]:
    """The least and the greatest of each column's dates or whole numbers; of floats, only the type matters."""
    table = page.table(schema)

    def of(index: int, spec: ColumnSpec) -> Column:
        column: Any = _A_FLOAT if spec.name in page.floats else table.column(index)
        if column.values.dtype.kind == "f" or (missing := is_missing(column)).all():
            return take(column, [0])
        column = take(column, ~missing) if missing.any() else column
        return take(column, [column.values.argmin(), column.values.argmax()])

    return [None if spec.has_strings else of(index, spec) for index, spec in enumerate(schema.columns)]
