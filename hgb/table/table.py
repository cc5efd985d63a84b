"""The typed columns that every kind of input is turned into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

Kind = Literal["number", "category", "date", "text"]
MAX_DIGITS = 64  # of a zero-padded code that a number can stand for


@dataclass(frozen=True)
class Numbers:
    """Values in the NumPy type that they came in. Floats mark missing with NaN, whole numbers with a mask."""

    values: np.ndarray
    missing: np.ndarray | None = None


class Vocabulary(list[str]):
    """Levels that many pages or fits share, and with them whatever is worked out for each level."""

    def derived(self, key: Any, make: Callable[[], Any]) -> Any:
        known = vars(self)
        if key not in known:
            known[key] = make()
        return known[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (list(self),)


def per_level(levels: list[str], key: Any, make: Callable[[], Any]) -> Any:
    return levels.derived(key, make) if isinstance(levels, Vocabulary) else make()


@dataclass(frozen=True)
class Categories:
    """`levels[codes[row]]` is a row's level, as text; code -1 is missing.

    A text column is one of these too. The pages of a category share their levels, and those of a text do not.
    """

    codes: np.ndarray
    levels: list[str]


@dataclass(frozen=True)
class Dates:
    """A datetime64[us] array, with NaT for missing. Times that came with a zone are in UTC."""

    values: np.ndarray


Column = Numbers | Categories | Dates


def is_missing(column: Column) -> np.ndarray:
    """Which rows have no value."""
    if isinstance(column, Categories):
        return column.codes < 0
    if isinstance(column, Numbers) and column.missing is not None:
        return column.missing
    return np.isnan(column.values) if column.values.dtype.kind in "fM" else np.zeros(len(column.values), bool)


def take(column: Column, rows: Any) -> Column:
    """The given rows of a column. A category keeps all its levels."""
    if isinstance(column, Categories):
        return Categories(column.codes[rows], column.levels)
    if isinstance(column, Dates):
        return Dates(column.values[rows])
    return Numbers(column.values[rows], None if column.missing is None else column.missing[rows])


def in_use(column: Categories) -> Categories:
    """Without the levels that no row has."""
    used = np.zeros(len(column.levels) + 1, bool)
    used[column.codes] = True
    if used[:-1].all():
        return column
    codes = np.append(np.cumsum(used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return Categories(codes[column.codes], [column.levels[code] for code in np.flatnonzero(used[:-1]).tolist()])


@dataclass(frozen=True)
class ColumnSpec:
    """What a model remembers of a column, so that later data is read the same way."""

    name: str
    kind: Kind
    decimal: str | None = None  # settles 1,234
    dayfirst: bool | None = None  # settles 01/02/2024
    digits: int | None = 0  # a number names a level once padded to this width; None if no width will do
    words: bool = False  # no level is a number, so a column of numbers is a mistake
    empty: bool = False  # training saw no value, so later values of any type are missing
    order: tuple[str, ...] = ()  # of an ordered category: all its levels, rising
    levels_in_doubt: bool = False  # an imported model's file left them out, or did not say whose they are
    na_values: tuple[str, ...] = ()  # the user's own spellings of missing
    # Which of missing ("") and the levels like NA training saw. The first stands in for those that it did not see.
    na_levels: tuple[str, ...] = ()
    also_text: bool = False  # a category whose levels are phrases, so that their words can be learned from

    @property
    def has_strings(self) -> bool:
        return self.kind in ("category", "text")

    @property
    def shown_kind(self) -> str:
        return "text" if self.also_text else self.kind

    def is_valid(self) -> bool:
        return (
            isinstance(self.name, str)
            and self.kind in get_args(Kind)
            and self.decimal in (None, ".", ",")
            and isinstance(self.dayfirst, bool | None)
            and (self.digits is None or (type(self.digits) is int and 0 <= self.digits <= MAX_DIGITS))
            and isinstance(self.words, bool)
            and isinstance(self.empty, bool)
            and (self.also_text is False or (self.also_text is True and self.kind == "category"))
            and isinstance(self.levels_in_doubt, bool)
            and (not self.order or (self.kind == "category" and are_levels(list(self.order))))
            and are_levels(list(self.na_values))
            and (not self.na_levels or (self.kind == "category" and are_levels(list(self.na_levels))))
        )


def are_levels(levels: Any) -> bool:
    return (
        isinstance(levels, list) and all(isinstance(level, str) for level in levels) and len(set(levels)) == len(levels)
    )


def _spec_from_json(column: Any) -> ColumnSpec:
    spec = ColumnSpec(**column)
    tuples: Any = {name: tuple(column[name]) for name in ("order", "na_values", "na_levels") if name in column}
    return replace(spec, **tuples) if tuples else spec


@dataclass(frozen=True)
class Schema:
    """A model's input columns. Unnamed ones came from an array and are matched by position."""

    columns: tuple[ColumnSpec, ...]
    named: bool
    array_width: int | None = None  # of the training array, if some of its columns were not features
    typed: frozenset[str] = field(default=frozenset(), compare=False)  # columns whose kind the user set; not saved

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def levels_in_doubt(self) -> bool:
        return any(column.levels_in_doubt for column in self.columns)

    @cached_property
    def may_have_lists(self) -> bool:
        return any(name.endswith("[0]") for name in self.names)

    @cached_property
    def has_na_values(self) -> bool:
        return any(column.na_values for column in self.columns)

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts. Defaults are left out, as a schema can have a million columns."""
        defaults = asdict(ColumnSpec("", "number")) | {"name": None, "kind": None}
        columns = [{key: value for key, value in vars(c).items() if value != defaults[key]} for c in self.columns]
        return {"columns": columns, "named": self.named, "array_width": self.array_width}

    @classmethod
    def from_json(cls, obj: Any) -> Schema:
        """The inverse of `to_json`. Raises ValueError for anything that it could not have written."""
        try:
            schema = cls(**{**obj, "columns": tuple(map(_spec_from_json, obj["columns"]))}, typed=frozenset())
        except (TypeError, KeyError) as error:
            raise ValueError(f"malformed schema: {error}") from None
        if not schema.columns or not all(column.is_valid() for column in schema.columns):
            raise ValueError("malformed schema: a column is absent or invalid")
        if len(set(schema.names)) < len(schema.columns):
            raise ValueError("malformed schema: two columns have one name")
        width = schema.array_width
        if not isinstance(schema.named, bool) or not (width is None or (type(width) is int and width > 0)):
            raise ValueError("malformed schema: 'named' or 'array_width' is invalid")
        return schema


@dataclass(frozen=True)
class Table:
    """Feature columns in schema order.

    A numeric array or a sparse matrix stays whole in `matrix`, and `columns` is then empty.
    """

    schema: Schema
    rows: int
    columns: Sequence[Column] = ()
    matrix: Any = None

    def column(self, index: int) -> Column:
        """One column: a view of a dense matrix, or a dense copy out of a sparse one."""
        return self.columns[index] if self.matrix is None else matrix_column(self.matrix, index)

    def take_column(self, index: int, rows: Any) -> Column:
        return take(self.column(index), rows)

    def pieces(self) -> Iterator[Table]:
        """Consecutive parts, each of which can be in memory as a whole."""
        yield self

    def take(self, rows: Any) -> Table:
        """The rows picked by indices, a mask or a slice."""
        if self.matrix is None:
            columns = tuple(take(column, rows) for column in self.columns)
            return Table(self.schema, len(is_missing(columns[0])), columns)
        matrix = self.matrix[rows]
        if not isinstance(matrix, np.ndarray):
            matrix.sort_indices()  # picking rows out of order unsorts a CSC matrix
        return Table(self.schema, matrix.shape[0], matrix=matrix)


def matrix_column(matrix: Any, index: int) -> Numbers:
    return Numbers(matrix[:, index] if isinstance(matrix, np.ndarray) else matrix[:, [index]].toarray().ravel())
