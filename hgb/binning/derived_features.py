"""Features made from more than a column's own values: statistics of categories, and arithmetic on two columns."""

import hashlib
from dataclasses import dataclass

import numpy as np

from hgb.binning.features import ColumnCache, Feature, is_sorted
from hgb.table.table import Numbers, Schema, per_level

OPERATIONS = {"-": np.subtract, "+": np.add, "*": np.multiply, "/": np.divide}

_PAIRING = np.uint64(0x9E3779B97F4A7C15)


def keys_of(levels: list[str]) -> np.ndarray:
    """A 64-bit hash of each level's text, then one for missing. A model keeps these and not the levels."""

    def make() -> np.ndarray:
        texts = (level.encode(errors="surrogatepass") for level in (*levels, ""))
        return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8")

    return per_level(levels, "keys", make)


def level_keys(columns: ColumnCache, index: int) -> np.ndarray:
    return columns.shared(("keys", index), lambda: keys_of(columns[index].levels))


def combinations(columns: ColumnCache, indices: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the levels, or pairs of levels, in some category columns, and each row's place among them."""
    keys, codes = level_keys(columns, indices[0]), columns[indices[0]].codes
    if len(indices) == 1:
        return keys, codes
    others, other_codes = level_keys(columns, indices[1]), columns[indices[1]].codes
    if len(keys) * len(others) > len(codes):
        return keys[codes] * _PAIRING + others[other_codes], np.arange(len(codes))
    return (keys[:, None] * _PAIRING + others).ravel(), codes % len(keys) * len(others) + other_codes % len(others)


@dataclass(frozen=True, eq=False)
class TargetStatistic(Feature):
    """A number that training found for each level of a category column, or each pair of levels of two."""

    kind, reads, out_of_fold = "statistic", "category", True
    columns: list[int]
    name: str
    keys: np.ndarray  # sorted
    bins: np.ndarray  # by key, then one for anything unseen
    edges: np.ndarray

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self.columns)

    @property
    def float_edges(self) -> None:
        return None

    def read(self, columns: ColumnCache) -> Numbers:
        def find() -> np.ndarray:
            keys, places = combinations(columns, self.inputs)
            order = np.argsort(keys)  # searching in order is several times faster
            found = np.empty(len(keys), np.int64)
            found[order] = np.minimum(np.searchsorted(self.keys, keys[order]), len(self.keys) - 1)
            return np.where(self.keys[found] == keys, found, len(self.keys)).astype(np.int32).take(places)

        return Numbers(self.bins.take(columns.shared((self.inputs, id(self.keys)), find)))

    def detail(self, schema: Schema) -> str:
        return self.name + "".join(f" with {schema.names[column]}" for column in self.columns[1:])

    def is_valid(self, schema: Schema) -> bool:
        keys, bins = self.keys, self.bins
        shaped = (
            keys.dtype == np.uint64 and keys.ndim == 1 and bins.dtype == np.uint8 and bins.shape == (len(keys) + 1,)
        )
        named = isinstance(self.name, str) and isinstance(self.columns, list) and len(self.columns) in (1, 2)
        return shaped and named and len(keys) > 0 and bool((keys[1:] > keys[:-1]).all()) and super().is_valid(schema)


@dataclass(frozen=True, eq=False)
class Arithmetic(Feature):
    """first `operation` (scale × second), which one split can cut where the columns alone need a staircase."""

    kind, reads = "arithmetic", "number"
    column: int
    operation: str
    other: int
    scale: float
    edges: np.ndarray

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.column, self.other

    def read(self, columns: ColumnCache) -> Numbers:
        first, second = columns[self.column], columns[self.other]
        with np.errstate(all="ignore"):
            scaled = np.multiply(second.values, self.scale, dtype=np.float64)
            if self.operation == "/":
                scaled += 0.0  # turns -0.0 into 0, or two equal divisors would give opposite infinities
            values = OPERATIONS[self.operation](first.values, scaled, dtype=np.float64).astype(np.float32)
        for column in (first, second):
            if column.missing is not None:
                values[column.missing] = np.nan
        return Numbers(values)

    def detail(self, schema: Schema) -> str:
        return f"{self.operation} {'' if self.scale == 1 else f'{self.scale!r} * '}{schema.names[self.other]}"

    def is_valid(self, schema: Schema) -> bool:
        sound = self.operation in OPERATIONS and isinstance(self.scale, float) and np.isfinite(self.scale)
        return sound and is_sorted(self.edges, "f8") and self._has_valid_inputs(schema)


@dataclass(frozen=True, eq=False)
class DateDifference(Feature):
    """The days from `other` to `column`."""

    kind, reads = "date_difference", "date"
    column: int
    other: int
    edges: np.ndarray

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.column, self.other

    def read(self, columns: ColumnCache) -> Numbers:
        return Numbers((columns[self.column].values - columns[self.other].values) / np.timedelta64(1, "D"))

    def detail(self, schema: Schema) -> str:
        return f"days since {schema.names[self.other]}"
