"""A table whose rows are in pages, and the ways from and to a table in memory."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hgb.dataset.storage.paged_partitions import (
    LazySequence,
    LocalTransport,
    Page,
    PagedPartitions,
    ResourceLimits,
    WorkerPages,
)
from hgb.io.formats.arrays import from_objects
from hgb.io.targets import Targets
from hgb.io.types.casting import join
from hgb.table.raw_columns import Text
from hgb.table.table import Categories, Column, Schema, Table, in_use, take

SMALLEST_PAGE, LARGEST_PAGE = 1 << 13, 1 << 18
TARGET_ARRAYS = ("y", "weight", "group", "offset")

_REPRESENTATIVES = 2001  # more than there can be classes
_GATHERED_CELLS = 1 << 19  # in one request


def page_rows(limit: int | None, columns: int, threads: int) -> int:
    """Each thread works on one page at a time, which takes about 60 bytes a row and 2 a column."""
    affordable = LARGEST_PAGE if limit is None else limit // (7 * threads * (60 + 2 * columns))
    return int(np.clip(min(affordable, (1 << 24) // columns), SMALLEST_PAGE, LARGEST_PAGE)) & -64


@dataclass(frozen=True)
class PagedTable(Table):
    """Acts as any table does, by fetching a column or some rows when they are asked for."""

    partitions: Any = None
    every: bool = True  # or only the rows that have weight

    def __post_init__(self) -> None:
        fetch = partial(_whole_column, self.partitions, self.schema, self.every)
        object.__setattr__(self, "columns", LazySequence(len(self.schema.columns), fetch))

    def take(self, rows: Any) -> Table:
        wanted, order = as_sorted(rows, self.rows)
        columns: list[Column] = []
        step = max(1, _GATHERED_CELLS // max(len(wanted), 1))
        for first in range(0, len(self.schema.columns), step):
            some = Schema(self.schema.columns[first : first + step], True)
            parts = self.partitions.map(_rows_of, some, self.every, wanted, every=self.every, changes=False)
            columns += [take(join_pages(own), order) for own in zip(*parts, strict=True)]
        return Table(self.schema, len(wanted), tuple(columns))

    def take_column(self, index: int, rows: Any) -> Column:
        return replace(self, schema=Schema((self.schema.columns[index],), True)).take(rows).column(0)

    def pieces(self) -> Iterator[Table]:
        for start in self.partitions.map(lambda page: page.start, every=self.every, changes=False):
            yield next(filter(None, self.partitions.call(_piece, start, self.schema, self.every, changes=False)))


def as_sorted(rows: Any, count: int) -> tuple[np.ndarray, Any]:
    """Rows picked by indices, a mask or a slice as rising numbers, and what puts those in the order asked for."""
    if isinstance(rows, slice):
        rows = np.arange(*rows.indices(count))
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    if (rows[1:] >= rows[:-1]).all():
        return rows, slice(None)
    order = np.argsort(rows, kind="stable")
    return rows[order], np.argsort(order)


def within(wanted: np.ndarray, first: int, rows: int) -> np.ndarray:
    """Those of some rising row numbers that lie in a page, counted from its first."""
    return wanted[slice(*np.searchsorted(wanted, [first, first + rows]))] - first


def _rows_of(page: Page, schema: Schema, every: bool, wanted: np.ndarray) -> list[Column]:
    table = page.table(schema, every)
    rows = within(wanted, page.start if every else page.first_row, table.rows)
    columns: list[Any] = [take(column, rows) for column in table.columns]
    return [in_use(own) if spec.kind == "text" else own for spec, own in zip(schema.columns, columns, strict=True)]


def _piece(worker_pages: WorkerPages, start: int, schema: Schema, every: bool) -> Table | None:
    tables = [page.table(schema, every) for page in worker_pages.pages if page.start == start]
    return replace(tables[0], columns=tuple(tables[0].columns)) if tables else None


def _whole_column(partitions: PagedPartitions, schema: Schema, every: bool, index: int) -> Column:
    one = Schema((schema.columns[index],), True)
    return join_pages(partitions.map(lambda page: page.table(one, every).column(0), every=every, changes=False))


def join_pages(parts: Any) -> Column:
    """The pages of a worker share their levels, which saves matching them."""
    if isinstance(parts[0], Categories) and all(part.levels is parts[0].levels for part in parts):
        return Categories(np.concatenate([part.codes for part in parts]), parts[0].levels)
    return join(parts)


def representative_targets(y: np.ndarray) -> np.ndarray:
    """A few rows of a target that lead to the same choice of loss and classes as all do."""
    if y.dtype.kind == "O":
        return y[:1] if y.ndim == 2 else np.array(sorted(set(y.tolist()))[:_REPRESENTATIVES], object)
    values = np.unique(y) if y.ndim == 1 else y
    cells = values.reshape(len(values), -1)
    odd = [(cells != np.rint(cells)), (cells > 0) & (cells < 1), (cells != 0) & (cells != 1)]
    rows = [*cells.argmin(axis=0), *cells.argmax(axis=0), *(found.any(axis=1).argmax() for found in odd)]
    return values[np.union1d(rows, np.arange(min(len(values), _REPRESENTATIVES if y.ndim == 1 else 1)))]


def keep_targets(page: Page, targets: Targets, cold: bool) -> None:
    arrays = {name: getattr(targets, name) for name in TARGET_ARRAYS}
    if targets.y.dtype.kind == "O":
        text = from_objects(targets.y.ravel().tolist())
        assert isinstance(text, Text)
        arrays["y"], page.labels = text.codes.reshape(targets.y.shape), text.values
    page.arrays.update({name: page.spill_file.put(array, cold) for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class PagedData:
    """A table with its targets, in pages."""

    table: PagedTable  # of every row
    rows: int  # that have weight
    # `representative_targets` of the target; the names of the roles; and zeros for each other role that is given
    like: Targets

    @property
    def partitions(self) -> PagedPartitions:
        return self.table.partitions

    @property
    def training_table(self) -> PagedTable:
        return replace(self.table, rows=self.rows, every=False)

    @classmethod
    def numbered(cls, partitions: PagedPartitions, schema: Schema, named: Targets) -> PagedData:
        """From pages that have their columns and targets. `named` gives the names of the roles."""
        starts, sizes, rows, found = zip(*partitions.map(_count, every=True), strict=True)
        number_rows(partitions, dict(zip(starts, rows, strict=True)))
        present = [targets for targets in found if targets is not None]
        y = representative_targets(np.concatenate([targets.y for targets in present]))
        others = {name: getattr(present[0], name) for name in TARGET_ARRAYS[1:]}
        zeros = {name: None if own is None else np.zeros((len(y), *own.shape[1:])) for name, own in others.items()}
        like = replace(named, y=y, **zeros)  # type: ignore[arg-type]
        return cls(PagedTable(schema, sum(sizes), partitions=partitions), sum(rows), like)

    @classmethod
    def slicing(cls, table: Table, targets: Targets, size: int, limits: ResourceLimits) -> PagedData:
        """Pages that are views of a table in memory."""
        partitions = PagedPartitions(LocalTransport(), limits)
        partitions.call(_slice, table, targets, size)
        return cls.numbered(partitions, table.schema, targets)

    def all_targets(self) -> Targets:
        return self.like.joined(self.partitions.map(Page.targets, True, every=True, changes=False))


def number_rows(partitions: PagedPartitions, rows: dict[int, int]) -> None:
    """Set each page's `first_row`. `rows` has the pages' rows with weight by their starts, in order."""
    firsts = dict(zip(rows, itertools.accumulate(rows.values(), initial=0), strict=False))
    partitions.map(lambda page: setattr(page, "first_row", firsts[page.start]))


def _count(page: Page) -> tuple[int, int, int, Targets | None]:
    weight = page.get("weight")
    page.rows = page.all_rows if weight is None else int(np.count_nonzero(weight))
    if not page.rows:
        return page.start, page.all_rows, 0, None
    targets = page.targets()
    return (
        page.start,
        page.all_rows,
        page.rows,
        replace(targets.take(np.arange(0)), y=representative_targets(targets.y)),
    )


def _slice(worker_pages: WorkerPages, table: Table, targets: Targets, size: int) -> None:
    for start in range(0, table.rows, size):
        rows = slice(start, start + size)
        page = Page(worker_pages.spill_file, start, min(size, table.rows - start))
        if table.columns or table.matrix is not None:
            part = table.take(rows)
            page.columns = {name: partial(part.column, index) for index, name in enumerate(table.schema.names)}
        own = targets.take(rows)
        if own.y.dtype.kind == "O":
            keep_targets(page, own, cold=False)
        else:
            page.arrays.update({name: getattr(own, name) for name in TARGET_ARRAYS if getattr(own, name) is not None})
        worker_pages.pages.append(page)
