"""A training table, binned once."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from hgb.binning.binarize import MAX_BINS
from hgb.binning.binned_matrix import Bins
from hgb.binning.column_features import rarer_levels
from hgb.binning.features import Feature, Levels
from hgb.binning.text_features import TextLength, commonest_words
from hgb.dataset import file_format
from hgb.dataset.bin_mapper import BinMapper
from hgb.dataset.bin_table import add_bins, bin_table, gather_bins
from hgb.dataset.labelled_table import LabelledTable, read_rows
from hgb.dataset.na_counts import note_missing_levels
from hgb.dataset.partitions import InMemoryPartitions, Partitions
from hgb.dataset.row_numbers import leave_out_row_numbers
from hgb.dataset.storage.paged_partitions import ResourceLimits
from hgb.dataset.storage.paged_table import PagedData
from hgb.io.formats.arrays import is_sparse
from hgb.io.read_table import warn_of
from hgb.jit.thread_pool import ThreadPool, pool_for
from hgb.params import READ_OPTIONS, check_parameters
from hgb.table.table import Categories, Schema
from hgb.utils import system_memory

DATA_PARAMETERS = ("max_bins", "n_jobs", "memory_limit", "verbose", *READ_OPTIONS)

_DEEP_TREE_WORDS = 200


class Dataset(LabelledTable):
    """A table that is read and binned once, for many fits.

    `data` is a path, a data frame, an array or a sparse matrix. Give the values to predict as `y`, or name their column
    as `target`. `sample_weight`, `group`, `offset`, `ignore` and `categorical` are as for `Booster.fit`. `params` may
    be `max_bins`, `n_jobs`, `memory_limit`, `verbose` and the options for reading.
    """

    features: list[Feature]
    max_bins: int
    memory_limit: int | None = None
    notices: Sequence[str] = ()  # of the rows and columns that reading left out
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
        _keep_places: bool = False,
        **params: Any,
    ) -> None:
        params = check_parameters(params, only=DATA_PARAMETERS)
        self.max_bins, self.memory_limit = params.get("max_bins", MAX_BINS), params.get("memory_limit")
        before, n_jobs = system_memory.resident() if self.memory_limit else 0, params.get("n_jobs")
        roles = {"y": y, "target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
        notices: list[str] = []
        roles |= {"ignore": ignore, "categorical": categorical, "schema": _schema}
        super().__init__(read_rows(data, params, notices, **roles))
        if _schema is None and self.table.matrix is None:
            # Whoever passes a frame as X expects a result, such as an importance, for each of its columns.
            in_place = _keep_places or (hasattr(data, "columns") and not (y is None or isinstance(y, str)))
            notices += leave_out_row_numbers(self, in_place)
            note_missing_levels(self)
        self.notices = notices
        warn_of(notices)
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
            self.footprint = max(system_memory.resident() - before, 0)

    def _bin(self, n_jobs: int | None) -> None:
        pool = pool_for(n_jobs, self.rows * len(self.schema.columns))
        if self.paged:
            system_memory.release()
            self._cut(self.paged.partitions, pool)  # whose threads are not started, as the pages have their own
            system_memory.release()
            return
        with pool:
            resident = InMemoryPartitions.of(self.training_table, self.targets).branch(pool=pool)
            self._cut(resident, pool)
        self.bins = resident.page.bins

    def _cut(self, partitions: Partitions, pool: ThreadPool) -> None:
        bin_mapper = BinMapper(partitions, self.rows, self.roles.weight is not None, self.max_bins, pool)
        unfitted = bin_mapper.unfitted_features(self.training_table)
        self.features = bin_mapper.fit_and_bin(
            unfitted, self.schema, lambda page, bins: page.set_bins(bins), self.max_bins
        )

    def add_rarer_levels(self) -> None:
        """For deep trees, which can learn a level of few rows, or a word. The pages do not get the new bins."""
        table, added = self.training_table, []
        for feature in self.features:
            if isinstance(feature, Levels) and isinstance(column := table.column(feature.column), Categories):
                added += rarer_levels(feature, column)
            elif isinstance(feature, TextLength) and isinstance(column := table.column(feature.column), Categories):
                added += commonest_words(feature.column, column, _DEEP_TREE_WORDS)
        if added:
            self.bins = self.bins.stack(
                list(range(len(self.features))), list(bin_table(added, table, ThreadPool(1)).columns)
            )
            self.features = self.features + added

    @cached_property
    def bins(self) -> Bins:
        assert self.paged
        return gather_bins(self.paged.training_table, len(self.features), lambda page: page["bins"])

    def in_pages(self, limit: int | None, n_jobs: int | None) -> PagedData:
        paged = super().in_pages(limit, n_jobs)
        if not self.paged:
            paged.partitions.map(add_bins, self.features, self.schema)
        return paged

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bins, the targets and the columns to the file `path`, which holds no code."""
        sparse = is_sparse(self.table.matrix)
        rows = LabelledTable((replace(self.table, matrix=None), self.all_targets)) if sparse else self
        paged = rows.in_pages(None, None)
        file_format.save(path, paged, self.features, self.max_bins, self.table.matrix if sparse else None)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, memory_limit: Any = None, n_jobs: int | None = None) -> Self:
        """Open what `save` wrote to `path`. The columns stay in the file.

        `memory_limit` caps the memory that the Dataset and its fits use, and `n_jobs` is the number of threads.
        """
        params = check_parameters({"memory_limit": memory_limit, "n_jobs": n_jobs})
        self, limit = cls.__new__(cls), params.get("memory_limit")
        before = system_memory.resident()
        rows, self.features, self.max_bins = file_format.load(
            path, limit, ResourceLimits.for_reading(limit, params.get("n_jobs"))
        )
        LabelledTable.__init__(self, rows)
        if not self.paged:
            self.bins = bin_table(self.features, self.training_table, ThreadPool(1))
        self.memory_limit, self.footprint = limit, max(system_memory.resident() - before, 0)
        return self

    def __repr__(self) -> str:
        return f"<hgb.Dataset of {self.table.rows:,} rows and {len(self.schema.columns):,} columns>"
