"""A straight line in time that is added to the trees' scores. Unlike them, it goes on past the last training row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hgb.binning.features import ColumnCache, ranks_of
from hgb.table.table import Dates, Schema, are_levels, is_missing

REACH = 2  # times the span of the training rows, after which a trend is level


def as_floats(column: Any) -> np.ndarray:
    """Dates in microseconds, or numbers. NaN where missing."""
    values = column.values.view(np.int64) if isinstance(column, Dates) else column.values
    return np.where(is_missing(column), np.nan, values.astype(np.float64))


@dataclass(frozen=True, eq=False)
class Trend:
    """slope × (time − origin), with a line for each of `levels` of the column `by`, and a last one for other rows."""

    column: int
    by: int | None
    levels: list[str]
    origins: np.ndarray  # by line: the mean time of its training rows, so that it adds nothing on average
    slopes: np.ndarray  # (lines, outputs)
    span: np.ndarray  # the first and the last time of the training rows
    damping: float  # the share of the slope that is lost outside `span`

    @property
    def inputs(self) -> tuple[int, ...]:
        return (self.column,) if self.by is None else (self.column, self.by)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {level: rank for rank, level in enumerate(self.levels)}

    def lines(self, columns: ColumnCache) -> np.ndarray:
        """Each row's line."""
        if self.by is None:
            return np.zeros(columns.table.rows, np.int64)
        return np.nan_to_num(ranks_of(columns[self.by], self._ranks).values, nan=len(self.levels)).astype(np.int64)

    def scores(self, columns: ColumnCache) -> np.ndarray:
        """(rows, outputs). A row without a time gets 0."""
        (first, last), lines, times = self.span, self.lines(columns), as_floats(columns[self.column])
        times = times.clip(first - REACH * (last - first), last + REACH * (last - first))
        times -= self.damping * (times - times.clip(first, last))
        return self.slopes[lines] * np.nan_to_num(times - self.origins[lines])[:, None]

    def scaled(self, factor: float) -> Trend:
        return replace(self, slopes=self.slopes * factor)

    def is_valid(self, schema: Schema, outputs: int) -> bool:
        kinds = [schema.columns[at].kind if type(at) is int and at >= 0 else None for at in self.inputs]
        if kinds[0] not in ("date", "number") or kinds[1:] not in ([], ["category"]) or not are_levels(self.levels):
            return False
        arrays, lines = (self.origins, self.slopes, self.span), len(self.levels) + 1
        shaped = [array.shape for array in arrays] == [(lines,), (lines, outputs), (2,)] and 0 <= self.damping <= 1
        return shaped and all(array.dtype == np.float64 and np.isfinite(array).all() for array in arrays)
