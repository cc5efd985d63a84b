"""The typed columns that every kind of input is turned into."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Kind = Literal["number", "category", "date"]


@dataclass(frozen=True)
class Numbers:
    """Values in the NumPy type that they came in. Floats mark missing with NaN, whole numbers with a mask."""

    values: np.ndarray
    missing: np.ndarray | None = None


@dataclass(frozen=True)
class Categories:
    """`levels[codes[row]]` is a row's level, as text; code -1 is missing."""

    codes: np.ndarray
    levels: list[str]


@dataclass(frozen=True)
class Dates:
    """A datetime64 array, with NaT for missing."""

    values: np.ndarray


Column = Numbers | Categories | Dates


@dataclass(frozen=True)
class ColumnSpec:
    """What a model remembers of a column, so that later data is read the same way."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class Schema:
    """A model's input columns. Unnamed ones came from an array and are matched by position."""

    columns: tuple[ColumnSpec, ...]
    named: bool


@dataclass(frozen=True)
class Table:
    """Feature columns in schema order.

    A numeric array or a sparse matrix stays whole in `matrix`, and `columns` is then empty.
    """

    schema: Schema
    rows: int
    columns: tuple[Column, ...] = ()
    matrix: Any = None
