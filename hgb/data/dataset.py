"""A training table, binned once."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hgb.data.arrays import Columns, is_dask, is_sparse
from hgb.data.binning import MAX_BINS, Edges, bin_columns, bin_stored
from hgb.data.bins import Bins
from hgb.data.choosing import uncut_features, with_edges
from hgb.data.features import Feature, open_readers
from hgb.data.inputs import open_source
from hgb.data.options import ReadOptions
from hgb.data.paged import intake, saved
from hgb.data.paged.cutting import Cutter, add_bins, gather_bins, page_bins
from hgb.data.paged.store import Allowance
from hgb.data.paged.table import Paged, PagedTable, page_rows
from hgb.data.quantiles import WIDE_TABLE, choose_edges
from hgb.data.readers import Readers
from hgb.data.sources import plan_training, read_planned
from hgb.data.table import Schema, Table
from hgb.data.targets import Targets
from hgb.errors import InputError
from hgb.params import READ_OPTIONS, check_parameters
from hgb.runtime import memory
from hgb.runtime.team import Team, team_for, thread_count

MAX_ROWS = 2**31 - 128
SPARSE_SHARE = 0.2  # a sparse matrix that stores more of its cells than this is quicker as dense bins
STREAMED_BYTES = 64 << 20  # smaller files are simply read whole
DATA_PARAMETERS = ("max_bins", "n_jobs", "memory_limit", "verbose", *READ_OPTIONS)


class Labelled:
    """A table and its targets. If they are `paged`, whatever asks for all the rows of something brings that in."""

    def __init__(self, rows: Paged | tuple[Table, Targets]) -> None:
        self.paged = rows if isinstance(rows, Paged) else None
        if isinstance(rows, Paged):
            self.table: Table = rows.table
        else:
            self.table, self.all_targets = rows
        if self.table.rows > MAX_ROWS:
            raise InputError(f"The data has {self.table.rows:,} rows; the limit is {MAX_ROWS:,}.")

    @cached_property
    def all_targets(self) -> Targets:
        assert self.paged
        return self.paged.all_targets()

    @cached_property
    def _with_weight(self) -> tuple[Table, Targets]:
        if self.paged:
            return self.paged.training_table, _weighty(self.all_targets)
        return without_weightless(self.table, self.all_targets)

    @property
    def training_table(self) -> Table:
        return self.paged.training_table if self.paged else self._with_weight[0]

    @property
    def targets(self) -> Targets:
        return self._with_weight[1]

    @property
    def roles(self) -> Targets:
        """Says which roles there are, and their columns' names."""
        return self.paged.like if self.paged else self.all_targets

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def rows(self) -> int:
        """Not counting rows of weight 0."""
        return self.training_table.rows

    @property
    def is_remote(self) -> bool:
        return bool(self.paged and self.paged.spread.transport.remote)

    def in_pages(self, limit: int | None, n_jobs: int | None) -> Paged:
        size = page_rows(limit, len(self.schema.columns), thread_count(n_jobs))
        return self.paged or Paged.slicing(self.table, self.all_targets, size, _allowance(limit, n_jobs))

    def close(self) -> None:
        """Free the temporary file, or the workers' memory, now and not when the last reference goes."""
        if self.paged:
            self.paged.spread.close()

    def table_for(self, schema: Schema) -> Table:
        """The columns that a model with this schema takes."""
        own = {(spec.name, spec.kind): position for position, spec in enumerate(self.schema.columns)}
        for spec in schema.columns:
            if (spec.name, spec.kind) not in own:
                raise InputError(f"The model takes a {spec.kind} column {spec.name!r}, which the Dataset lacks.")
        if self.paged or schema.names == self.schema.names:
            return replace(self.table, schema=schema)
        positions = [own[spec.name, spec.kind] for spec in schema.columns]
        if self.table.matrix is not None:
            return Table(schema, self.table.rows, matrix=self.table.matrix[:, positions])
        return Table(schema, self.table.rows, tuple(map(self.table.column, positions)))


def _allowance(limit: int | None, n_jobs: int | None) -> Allowance:
    return Allowance(None if limit is None else 0, n_jobs, limit is not None)


def read_rows(data: Any, params: dict[str, Any], **roles: Any) -> Paged | tuple[Table, Targets]:
    """Large files go into pages, and a Dask frame stays on its workers. `roles` are those of `plan_training`."""
    options, limit, n_jobs = read_options(params), params.get("memory_limit"), params.get("n_jobs")
    if is_dask(data):
        from hgb.data.paged.cluster import read_frame

        return read_frame(data, roles, options, _allowance(limit, n_jobs))
    source: Any = open_source(data, options)
    plan = plan_training(source, **roles, options=options)
    if isinstance(source, Columns) or source.size() <= min(STREAMED_BYTES, (limit or np.inf) / 16):
        return read_planned(plan, options)
    size = page_rows(limit, len(plan.features), thread_count(n_jobs))
    return intake.read_files(plan, options, _allowance(limit, n_jobs), size, params.get("verbose"))


class Dataset(Labelled):
    """Bins a table once for many fits. Takes the arguments of `Booster.fit` that describe the data."""

    features: list[Feature]
    max_bins: int
    memory_limit: int | None = None
    footprint = 0  # the memory that making it has added to the process, if there is a limit

    def __init__(
        self,
        data: Any,
        y: Any = None,
        *,
        target: Any = None,
        sample_weight: Any = None,
        group: Any = None,
        offset: Any = None,
        ignore: Any = None,
        categorical: Any = None,
        _schema: Schema | None = None,
        **params: Any,
    ) -> None:
        params = check_parameters(params, only=DATA_PARAMETERS)
        self.max_bins, self.memory_limit = params.get("max_bins", MAX_BINS), params.get("memory_limit")
        before, n_jobs = memory.resident() if self.memory_limit else 0, params.get("n_jobs")
        roles = {"y": y, "target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
        super().__init__(read_rows(data, params, **roles, ignore=ignore, categorical=categorical, schema=_schema))
        cells = self.table.rows * (len(self.schema.columns) + 16)
        if self.memory_limit and cells > self.memory_limit / 4 and not is_sparse(self.table.matrix):
            self.paged = super().in_pages(self.memory_limit, n_jobs)
            self.table = self.paged.table
        try:
            self._bin(n_jobs)
        except BaseException:
            self.close()
            raise
        if self.memory_limit:
            self.footprint = max(memory.resident() - before, 0)

    def _bin(self, n_jobs: int | None) -> None:
        if self.paged:
            memory.release()
            cutter = Cutter(self.paged.spread, self.rows, self.roles.weight is not None, self.max_bins, n_jobs)
            self.features = cutter.features(self.schema)
            self.paged.spread.call(add_bins, self.features, self.schema)
            memory.release()
            return
        table, weight = self.training_table, self.targets.weight
        with team_for(n_jobs, self.rows * len(self.schema.columns)) as team:
            uncut = list(uncut_features(table, weight, self.max_bins))
            self.features, readers = cut_features(uncut, table, weight, self.max_bins, team)
            self.bins = bin_table(self.features, table, team, readers)

    @cached_property
    def bins(self) -> Bins:
        assert self.paged
        return gather_bins(self.paged.training_table, len(self.features), lambda page: page["bins"])

    def in_pages(self, limit: int | None, n_jobs: int | None) -> Paged:
        paged = super().in_pages(limit, n_jobs)
        if not self.paged:
            paged.spread.call(add_bins, self.features, self.schema)
        return paged

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bins, the targets and the columns to one file, which holds no code."""
        sparse = is_sparse(self.table.matrix)
        rows = Labelled((replace(self.table, matrix=None), self.all_targets)) if sparse else self
        paged = rows.in_pages(None, None)
        saved.save(path, paged, self.features, self.max_bins, self.table.matrix if sparse else None)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, memory_limit: Any = None, n_jobs: int | None = None) -> Self:
        """Open what `save` wrote. The columns stay in the file."""
        params = check_parameters({"memory_limit": memory_limit, "n_jobs": n_jobs})
        self, limit = cls.__new__(cls), params.get("memory_limit")
        before = memory.resident()
        rows, self.features, self.max_bins = saved.load(path, limit, _allowance(limit, params.get("n_jobs")))
        Labelled.__init__(self, rows)
        if not self.paged:
            self.bins = bin_table(self.features, self.training_table, Team(1))
        self.memory_limit, self.footprint = limit, max(memory.resident() - before, 0)
        return self

    def __repr__(self) -> str:
        return f"<hgb.Dataset of {self.table.rows:,} rows and {len(self.schema.columns):,} columns>"


def read_options(params: dict[str, Any]) -> ReadOptions:
    return ReadOptions(**{name: params[name] for name in (*READ_OPTIONS, "n_jobs", "memory_limit") if name in params})


def _weighty(targets: Targets) -> Targets:
    return targets if targets.weight is None or targets.weight.all() else targets.take(np.flatnonzero(targets.weight))


def without_weightless(table: Table, targets: Targets) -> tuple[Table, Targets]:
    kept = _weighty(targets)
    return table if kept is targets else table.take(np.flatnonzero(targets.weight)), kept  # type: ignore[arg-type]


def bin_table(features: Sequence[Feature], table: Table, team: Team, readers: Readers | None = None) -> Bins:
    if isinstance(table, PagedTable) and not readers:
        of = partial(page_bins, features=features, schema=table.schema, every=table.every)
        return gather_bins(table, len(features), of)
    readers = readers or open_readers(features, table)
    edges, records = Edges([feature.float_edges for feature in features]), readers.records
    stored = records["stored"].sum()
    if not records["rows"].all() or stored > SPARSE_SHARE * table.rows * len(records):
        return Bins.dense(bin_columns(records, edges, table.rows, team), table.rows)
    starts = np.concatenate([[0], np.cumsum(records["stored"])])
    return Bins.stored(table.rows, starts, *bin_stored(records, edges, starts, team))


def cut_features(
    features: list[Feature], table: Table, weight: np.ndarray | None, max_bins: int, team: Team
) -> tuple[list[Feature], Readers]:
    """Give edges to the features that need them."""
    readers = open_readers(features, table)
    uncut = [position for position, feature in enumerate(features) if feature.float_edges is not None]
    wide = len(table.schema.columns) >= WIDE_TABLE
    return with_edges(features, choose_edges(readers.records[uncut], table.rows, weight, max_bins, team, wide)), readers
