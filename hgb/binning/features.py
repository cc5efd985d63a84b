"""Features: what trees split on. Each is made from input columns and cut into at most 256 bins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hgb.binning.binarize import MAX_BINS, MISSING_BIN
from hgb.binning.column_views import ColumnViews
from hgb.table.missing_levels import with_stand_ins
from hgb.table.table import Categories, Kind, Numbers, Schema, Table, are_levels, is_missing, per_level

OTHER_BIN = 1  # of levels that are unseen, or too rare for a bin of their own
_KINDS: dict[str, type[Feature]] = {}


class ColumnCache:
    """A table's columns, with the work that several features share done once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._shared: dict[Any, Any] = {}

    def __getitem__(self, index: int) -> Any:
        column, seen = self.table.column(index), self.table.schema.columns[index].na_levels
        return with_stand_ins(column, seen) if seen and isinstance(column, Categories) else column

    def shared(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]


class Feature:
    """Subclasses are frozen dataclasses, which the model file stores field by field under their `kind`."""

    kind: ClassVar[str]
    reads: ClassVar[Kind]
    categorical: ClassVar[bool] = False
    out_of_fold: ClassVar[bool] = False  # whether training rows had other values than `read` gives them
    edges: Any

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.column,)  # type: ignore[attr-defined]

    @property
    def shares(self) -> np.ndarray:
        """Each input's part in the feature's importance."""
        return np.full(len(self.inputs), 1 / len(self.inputs))

    @property
    def n_bins(self) -> int:
        """The number of bins, with the missing one."""
        return len(self.edges) + 2

    @property
    def float_edges(self) -> np.ndarray | None:
        """What `read`'s values are cut at, or None if they are bins already."""
        return self.edges

    def read(self, columns: ColumnCache) -> Numbers:
        raise NotImplementedError

    def in_matrix(self, columns: ColumnCache) -> tuple[Any, int] | None:
        """A matrix and its column, if one holds `read`'s values. A matrix's columns are quicker to read together."""
        return None

    def detail(self, schema: Schema) -> str | None:
        """How the feature is made from its first input, if it is not that column itself."""
        return None

    def threshold(self, cut: int) -> Any:
        """The largest value that a cut sends left."""
        return self.edges[cut - 1].item() if cut <= len(self.edges) else np.inf

    def is_valid(self, schema: Schema) -> bool:
        return is_sorted(self.edges, "f8") and self._has_valid_inputs(schema)

    def to_json(self: Any) -> dict[str, Any]:
        return {"kind": self.kind} | {item.name: getattr(self, item.name) for item in fields(self)}

    @staticmethod
    def from_json(item: dict[str, Any]) -> Feature:
        """The caller must check that it `is_valid`."""
        return _KINDS[item.pop("kind")](**item)

    def _has_valid_inputs(self, schema: Schema) -> bool:
        columns = schema.columns
        return all(type(at) is int and 0 <= at < len(columns) and columns[at].kind == self.reads for at in self.inputs)


def is_sorted(edges: Any, *dtypes: str) -> bool:
    shaped = isinstance(edges, np.ndarray) and edges.ndim == 1 and edges.dtype in dtypes and len(edges) < MAX_BINS
    return shaped and bool((edges[1:] > edges[:-1]).all() and (edges == edges).all())


@dataclass(frozen=True, eq=False)
class Number(Feature):
    kind, reads = "number", "number"
    column: int
    edges: np.ndarray

    def read(self, columns: ColumnCache) -> Numbers:
        return columns[self.column]

    def in_matrix(self, columns: ColumnCache) -> tuple[Any, int] | None:
        return None if columns.table.matrix is None else (columns.table.matrix, self.column)


@dataclass(frozen=True, eq=False)
class LargeInteger(Feature):
    """Whole numbers past 2⁵³, which float64 would merge."""

    kind, reads = "large_integer", "number"
    column: int
    edges: np.ndarray

    @property
    def float_edges(self) -> None:
        return None

    def read(self, columns: ColumnCache) -> Numbers:
        column = columns[self.column]
        values, limits = column.values, np.iinfo(self.edges.dtype)
        if values.dtype.kind in "fb":
            values = np.ceil(np.nan_to_num(values.astype(np.float64)))
        above, below = values >= limits.max, values < limits.min
        bins = 1 + np.searchsorted(self.edges, np.where(above | below, 0, values).astype(self.edges.dtype))
        return Numbers(
            np.select([is_missing(column), above, below], [MISSING_BIN, self.n_bins - 1, 1], bins).astype(np.uint8)
        )

    def is_valid(self, schema: Schema) -> bool:
        return is_sorted(self.edges, "i8", "u8") and self._has_valid_inputs(schema)


def _since(times: np.ndarray, period: str, unit: str) -> np.ndarray:
    return (times.astype(f"M8[{unit}]") - times.astype(f"M8[{period}]")).view(np.int64)


CALENDAR_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "time": lambda times: times.view(np.int64),
    "hour": lambda times: _since(times, "D", "s") / 3600,
    "weekday": lambda times: (times.astype("M8[D]").view(np.int64) + 3) % 7,  # Monday is 0
    "day of month": lambda times: _since(times, "M", "D") + 1,
    "day of year": lambda times: _since(times, "Y", "D") + 1,
}


@dataclass(frozen=True, eq=False)
class Calendar(Feature):
    kind, reads = "calendar", "date"
    column: int
    part: str
    edges: np.ndarray

    def read(self, columns: ColumnCache) -> Numbers:
        times = columns[self.column].values
        return Numbers(np.where(np.isnat(times), np.nan, CALENDAR_PARTS[self.part](times)))

    def detail(self, schema: Schema) -> str | None:
        return None if self.part == "time" else self.part

    def threshold(self, cut: int) -> Any:
        edge = super().threshold(cut)
        return np.datetime64(int(edge // 1), "us") if self.part == "time" and abs(edge) < 2.0**63 else edge

    def is_valid(self, schema: Schema) -> bool:
        return self.part in CALENDAR_PARTS and super().is_valid(schema)


@dataclass(frozen=True, eq=False)
class Levels(Feature):
    """A category column. `levels` have bins 2, 3, ..."""

    kind, reads, categorical = "levels", "category", True
    column: int
    levels: list[str]

    @property
    def n_bins(self) -> int:
        return len(self.levels) + 2

    @property
    def float_edges(self) -> None:
        return None

    @cached_property
    def _bins(self) -> dict[str, int]:
        return {level: bin_ for bin_, level in enumerate(self.levels, OTHER_BIN + 1)}

    @cached_property
    def _signature(self) -> frozenset[tuple[str, int]]:
        return frozenset(self._bins.items())

    def read(self, columns: ColumnCache) -> Numbers:
        column: Categories = columns[self.column]

        def bins() -> np.ndarray:
            return np.array([*(self._bins.get(level, OTHER_BIN) for level in column.levels), MISSING_BIN], np.uint8)

        shared = len(column.levels) > MAX_BINS
        return Numbers((per_level(column.levels, self._signature, bins) if shared else bins()).take(column.codes))

    def levels_in(self, bins: np.ndarray) -> list[str]:
        """The levels whose bins are marked."""
        return [level for level, bin_ in self._bins.items() if bins[bin_]]

    def is_valid(self, schema: Schema) -> bool:
        return are_levels(self.levels) and len(self.levels) < MAX_BINS and self._has_valid_inputs(schema)


def ranks_of(column: Categories, ranks: Mapping[str, int]) -> Numbers:
    """Each row's place in an order. A level that has none is missing."""
    return Numbers(np.array([*(ranks.get(level, np.nan) for level in column.levels), np.nan]).take(column.codes))


@dataclass(frozen=True, eq=False)
class Rank(Feature):
    """A category column that is cut as numbers are, by each level's place in `levels`."""

    kind, reads = "rank", "category"
    column: int
    levels: list[str]
    edges: np.ndarray

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {level: rank for rank, level in enumerate(self.levels)}

    def read(self, columns: ColumnCache) -> Numbers:
        return ranks_of(columns[self.column], self._ranks)

    def detail(self, schema: Schema) -> str | None:
        return None if schema.columns[self.column].order else "place among the rarer levels"

    def threshold(self, cut: int) -> Any:
        return self.levels[int(np.clip(super().threshold(cut), 0, len(self.levels) - 1))]

    def is_valid(self, schema: Schema) -> bool:
        return are_levels(self.levels) and len(self.levels) > 0 and super().is_valid(schema)


def feature_views(features: Sequence[Feature], table: Table) -> ColumnViews:
    views, columns = ColumnViews(len(features)), ColumnCache(table)
    in_matrices: dict[int, tuple[Any, list[int], list[int]]] = {}
    for position, feature in enumerate(features):
        if (place := feature.in_matrix(columns)) is None:
            views.set_column(position, feature.read(columns))
            continue
        _, positions, indices = in_matrices.setdefault(id(place[0]), (place[0], [], []))
        positions.append(position)
        indices.append(place[1])
    for matrix, positions, indices in in_matrices.values():
        views.set_matrix(positions, matrix, np.array(indices))
    return views
