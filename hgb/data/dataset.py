"""A training table, binned once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.data.arrays import is_sparse
from hgb.data.binning import MAX_BINS, Edges, bin_columns, bin_stored
from hgb.data.bins import Bins
from hgb.data.features import CALENDAR_PARTS, Calendar, Feature, LargeInteger, Levels, Number, open_readers
from hgb.data.options import ReadOptions
from hgb.data.quantiles import WIDE_TABLE, choose_edges
from hgb.data.readers import Readers
from hgb.data.sources import read_training
from hgb.data.table import Categories, Numbers, Schema, Table, is_missing
from hgb.data.targets import Targets
from hgb.errors import InputError
from hgb.params import READ_OPTIONS, check_parameters
from hgb.runtime.team import Team, team_for

MAX_ROWS = 2**31 - 128
SPARSE_SHARE = 0.2  # a sparse matrix that stores more of its cells than this is quicker as dense bins

_UNCUT = np.zeros(0)
_DAYS_FOR_PART = {"time": 0, "hour": 2, "weekday": 14, "day of month": 62, "day of year": 400}  # else it never repeats


class Dataset:
    """Bins a table once for many fits. Takes the arguments of `Booster.fit` that describe the data."""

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
        params = check_parameters(params, only=("max_bins", "n_jobs", *READ_OPTIONS))
        roles = {"target": target, "sample_weight": sample_weight, "group": group, "offset": offset}
        options = read_options(params)
        self.table, self.all_targets = read_training(
            data, y, **roles, ignore=ignore, categorical=categorical, options=options, schema=_schema
        )
        if self.table.rows > MAX_ROWS:
            raise InputError(f"The data has {self.table.rows:,} rows; the limit is {MAX_ROWS:,}.")
        self.max_bins: int = params.get("max_bins", MAX_BINS)
        self.training_table, self.targets = without_weightless(self.table, self.all_targets)
        with team_for(params.get("n_jobs"), self.rows * len(self.schema.columns)) as team:
            uncut = list(_uncut_features(self.training_table, self.targets.weight, self.max_bins, team))
            self.features, readers = cut_features(uncut, self.training_table, self.targets.weight, self.max_bins, team)
            self.bins = bin_table(self.features, self.training_table, team, readers)

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def rows(self) -> int:
        """Not counting rows of weight 0."""
        return self.training_table.rows

    def __repr__(self) -> str:
        return f"<hgb.Dataset of {self.table.rows:,} rows and {len(self.schema.columns):,} columns>"

    def table_for(self, schema: Schema) -> Table:
        """The columns that a model with this schema takes."""
        own = {(spec.name, spec.kind): position for position, spec in enumerate(self.schema.columns)}
        for spec in schema.columns:
            if (spec.name, spec.kind) not in own:
                raise InputError(f"The model takes a {spec.kind} column {spec.name!r}, which the Dataset lacks.")
        if schema.names == self.schema.names:
            return replace(self.table, schema=schema)
        positions = [own[spec.name, spec.kind] for spec in schema.columns]
        if self.table.matrix is not None:
            return Table(schema, self.table.rows, matrix=self.table.matrix[:, positions])
        return Table(schema, self.table.rows, tuple(map(self.table.column, positions)))


def read_options(params: dict[str, Any]) -> ReadOptions:
    return ReadOptions(**{name: params[name] for name in READ_OPTIONS if name in params})


def without_weightless(table: Table, targets: Targets) -> tuple[Table, Targets]:
    if targets.weight is None or targets.weight.all():
        return table, targets
    kept = np.flatnonzero(targets.weight)
    return table.take(kept), targets.take(kept)


def bin_table(features: Sequence[Feature], table: Table, team: Team, readers: Readers | None = None) -> Bins:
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
    for position, edges in zip(
        uncut, choose_edges(readers.records[uncut], table.rows, weight, max_bins, team, wide), strict=True
    ):
        feature: Any = features[position]
        features[position] = Number(feature.column, edges) if type(feature) is Number else replace(feature, edges=edges)
    return features, readers


def _uncut_features(table: Table, weight: np.ndarray | None, max_bins: int, team: Team) -> Iterator[Feature]:
    matrix = table.matrix
    plain = matrix is not None and not _has_large_integers(matrix.data if is_sparse(matrix) else matrix)
    for index in range(len(table.schema.columns)):
        column = None if plain else table.column(index)
        if column is None or isinstance(column, Numbers):
            large = column is not None and _has_large_integers(column.values)
            yield _large_integer(index, column, weight, max_bins, team) if large else Number(index, _UNCUT)
        elif isinstance(column, Categories):
            yield Levels(index, _commonest_levels(column, weight, max_bins - 1))
        else:
            times = column.values[~np.isnat(column.values)]
            days = (times.max() - times.min()) / np.timedelta64(1, "D") if len(times) else 0
            yield from (Calendar(index, part, _UNCUT) for part in CALENDAR_PARTS if days >= _DAYS_FOR_PART[part])


def _has_large_integers(values: np.ndarray) -> bool:
    wide = values.dtype.kind in "iu" and values.itemsize == 8 and values.size > 0
    return wide and max(int(values.max()), -int(values.min())) > 2**52


def _large_integer(index: int, column: Any, weight: np.ndarray | None, max_bins: int, team: Team) -> LargeInteger:
    """Cut the ranks, which are exact as floats."""
    missing = is_missing(column)
    distinct = np.unique(column.values[~missing]).astype(np.dtype(column.values.dtype.kind + "8"))
    readers = Readers(1)
    readers.set_column(0, Numbers(np.searchsorted(distinct, column.values), missing))
    ranks = choose_edges(readers.records, len(missing), weight, max_bins, team)[0].astype(np.int64)
    low, high = distinct[ranks], distinct[ranks + 1]
    return LargeInteger(index, (low >> 1) + (high >> 1) + (low & high & 1))


def _commonest_levels(column: Categories, weight: np.ndarray | None, limit: int) -> list[str]:
    """The levels that get a bin each. Those that tie at the limit all go without, so that names do not matter."""
    totals = np.bincount(column.codes + 1, weight, len(column.levels) + 1)[1:]
    floor = np.partition(totals, -limit - 1)[-limit - 1] if len(totals) > limit else 0
    return [column.levels[code] for code in np.flatnonzero(totals > floor)]
