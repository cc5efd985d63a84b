"""Features made from many columns at once: linear projections, and scores from the nearest training rows.

Each belongs to a family that shares its arrays, and that is computed once for all its members.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hgb.binning import row_geometry
from hgb.binning.features import ColumnCache, Feature, is_sorted, ranks_of
from hgb.table.table import Numbers, Schema, are_levels

_CHUNK_VALUES = 1 << 17  # that are standardised at a time, and stay in the cache


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Turns columns into coordinates: one for a number, and one for each of a category's `levels`."""

    columns: list[int]
    levels: list[list[str]]  # by column; empty for a number
    knots: np.ndarray  # (columns, 2, knots): a number is first mapped along these points, if there are any
    scaling: np.ndarray  # (4, coordinates): each is clipped to the first two, less the third and times the fourth

    @cached_property
    def spans(self) -> list[slice]:
        """Each column's coordinates."""
        ends = np.cumsum([0, *(len(own) or 1 for own in self.levels)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def _ranks(self) -> list[dict[str, int]]:
        return [{level: rank for rank, level in enumerate(own)} for own in self.levels]

    def _raw_chunks(self, columns: ColumnCache) -> Iterator[np.ndarray]:
        """(coordinates, rows) before scaling, for consecutive runs of rows."""
        table, size = columns.table, self.spans[-1].stop
        step = max(_CHUNK_VALUES // size, 1024)
        runs = [slice(first, min(first + step, table.rows)) for first in range(0, max(table.rows, 1), step)]
        if isinstance(table.matrix, np.ndarray):
            for rows in runs:
                yield table.matrix[rows].T[self.columns].astype(np.float64, order="C", copy=False)
            return
        read = [
            ranks_of(columns[index], ranks) if ranks else columns[index]
            for index, ranks in zip(self.columns, self._ranks, strict=True)
        ]
        for rows in runs:
            raw = np.empty((size, rows.stop - rows.start))
            for column, span, levels in zip(read, self.spans, self.levels, strict=True):
                raw[span] = column.values[rows] == np.arange(len(levels))[:, None] if levels else column.values[rows]
                if column.missing is not None:
                    raw[span.start, column.missing[rows]] = np.nan
            yield raw

    def chunks(self, columns: ColumnCache) -> Iterator[np.ndarray]:
        """The coordinates, in float32. A missing value lies at the centre."""
        low, high, centre, scale = self.scaling[:, :, None]
        for raw in self._raw_chunks(columns):
            for span, levels, knots in zip(self.spans, self.levels, self.knots, strict=True) if self.knots.size else ():
                if not levels:
                    raw[span] = np.interp(raw[span], *knots)
            np.minimum(np.maximum(raw, low, out=raw), high, out=raw)
            raw -= centre
            points = np.multiply(raw, scale, out=np.empty(raw.shape, np.float32), casting="same_kind")
            points[np.isnan(points)] = 0
            yield points

    def points(self, columns: ColumnCache) -> np.ndarray:
        return np.hstack(list(self.chunks(columns)))

    def is_valid(self, schema: Schema) -> bool:
        columns, levels, specs = self.columns, self.levels, schema.columns
        if not (
            isinstance(columns, list)
            and isinstance(levels, list)
            and 0 < len(set(columns)) == len(columns) == len(levels)
        ):
            return False
        for at, own in zip(columns, levels, strict=True):
            known = type(at) is int and 0 <= at < len(specs) and are_levels(own)
            if not known or specs[at].kind != ("category" if own else "number"):
                return False
        shaped = self.knots.dtype == np.float64 and self.knots.ndim == 3 and self.knots.shape[:2] == (len(columns), 2)
        return shaped and _is_table(self.scaling, np.float64, 4, self.spans[-1].stop)


def _is_table(values: Any, dtype: type, rows: int | None, columns: int | None) -> bool:
    """Whether it is a finite matrix that is not empty. None allows any length."""
    shaped = isinstance(values, np.ndarray) and values.dtype == dtype and values.ndim == 2 and values.size > 0
    return shaped and values.shape == (rows or len(values), columns or values.shape[1]) and np.isfinite(values).all()


@dataclass(frozen=True, eq=False)
class JointFeature(Standardiser, Feature):
    reads = "number"
    index: int  # within its family
    edges: np.ndarray
    weights: np.ndarray  # float32; what each kind makes its values from

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """The whole family's values, as (features, rows)."""
        raise NotImplementedError

    def _spread(self) -> np.ndarray:
        """By coordinate, how much it counts."""
        low, high, centre, scale = self.scaling
        return ((high - centre) * scale) * ((centre - low) * scale)

    @cached_property
    def _used(self) -> dict[int, float]:
        """By place among `columns`."""
        spread = self._spread()
        return {place: total for place, span in enumerate(self.spans) if (total := spread[span].sum())} or {0: 1.0}

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(self.columns[place] for place in self._used)

    @property
    def shares(self) -> np.ndarray:
        return np.array(list(self._used.values())) / sum(self._used.values())

    def _key(self, purpose: str) -> tuple[object, ...]:
        return purpose, self.kind, id(self.weights), id(self.scaling)

    def in_matrix(self, columns: ColumnCache) -> tuple[np.ndarray, int]:
        family = columns.shared(self._key("values"), lambda: np.hstack([*map(self.evaluate, self.chunks(columns))]).T)
        return family, self.index

    def read(self, columns: ColumnCache) -> Numbers:
        return Numbers(self.in_matrix(columns)[0][:, self.index])

    def contributions(self, columns: ColumnCache) -> np.ndarray:
        """(inputs, rows): how far the value moves when a column is put at its centre."""

        def of_family() -> np.ndarray:
            points = self.points(columns)
            whole, moved = self.evaluate(points), []
            for span in self.spans:
                centred = points.copy()
                centred[span] = 0
                moved.append(whole - self.evaluate(centred))
            return np.array(moved)

        return columns.shared(self._key("contributions"), of_family)[list(self._used), self.index]

    def _named(self, name: str, schema: Schema) -> str:
        others = [schema.names[column] for column in self.inputs[1:]]
        more = f" and {len(others) - 3} more" * (len(others) > 3)
        return f"{name} {self.index}" + f" with {', '.join(others[:3])}{more}" * bool(others)

    def is_valid(self, schema: Schema) -> bool:
        sound = super().is_valid(schema) and is_sorted(self.edges, "f8") and type(self.index) is int
        return bool(sound and _is_table(self.weights, np.float32, None, None) and self._has_valid_shapes())

    def _has_valid_shapes(self) -> bool:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LinearProjection(JointFeature):
    """A weighted sum of coordinates, so that one split can cut at a slant. `weights` is (features, coordinates)."""

    kind = "projection"

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return row_geometry.weighted_sums(self.weights, points)

    def _spread(self) -> np.ndarray:
        low, high, centre, _ = self.scaling
        is_level = np.repeat([bool(own) for own in self.levels], [len(own) or 1 for own in self.levels])
        variances = np.ones(len(centre))
        variances[is_level] = (high - centre)[is_level] * (centre - low)[is_level]
        return self.weights[self.index].astype(np.float64) ** 2 * variances

    def contributions(self, columns: ColumnCache) -> np.ndarray:
        terms = columns.shared(self._key("points"), lambda: self.points(columns)) * self.weights[self.index, :, None]
        return np.add.reduceat(terms, [span.start for span in self.spans])[list(self._used)]

    def detail(self, schema: Schema) -> str:
        return self._named("projection", schema)

    def _has_valid_shapes(self) -> bool:
        return self.weights.shape[1] == self.scaling.shape[1] and 0 <= self.index < len(self.weights)


@dataclass(frozen=True, eq=False)
class KernelScore(JointFeature):
    """A sum over stored rows of their similarity times their `weights`, which is (features, stored rows)."""

    kind, out_of_fold = "kernel_score", True
    stored: np.ndarray  # (coordinates, stored rows)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return row_geometry.kernel_sums(self.stored, self.weights, points)

    def detail(self, schema: Schema) -> str:
        return self._named("kernel score", schema)

    def _has_valid_shapes(self) -> bool:
        shaped = _is_table(self.stored, np.float32, self.scaling.shape[1], self.weights.shape[1])
        return shaped and 0 <= self.index < len(self.weights)


@dataclass(frozen=True, eq=False)
class NeighbourMean(JointFeature):
    """The mean distance or target of the nearest stored rows. `weights` holds their targets, a row for each channel."""

    kind, out_of_fold = "neighbour_mean", True
    stored: np.ndarray  # (coordinates, stored rows)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return row_geometry.neighbour_means(self.stored, self.weights, points)

    def detail(self, schema: Schema) -> str:
        return self._named("neighbour mean", schema)

    def _has_valid_shapes(self) -> bool:
        shaped = _is_table(self.stored, np.float32, self.scaling.shape[1], self.weights.shape[1])
        return shaped and 0 <= self.index < (len(self.weights) + 1) * len(row_geometry.NEIGHBOUR_COUNTS)
