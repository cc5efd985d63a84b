"""NumPy arrays, lists and SciPy sparse matrices as sources."""

import datetime
import decimal
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hgb.errors import InputError
from hgb.io.source import Block, ParseHint, Source
from hgb.table.levels import level
from hgb.table.raw_columns import MOMENT, Raw, Text
from hgb.table.table import Dates, Numbers, matrix_column

EXACT_FLOATS = 2**53  # float64 holds every whole number below this


class Unsupported(Exception):
    """A column of a type that is neither number, text nor date."""


class InMemorySource(Source):
    """A table in memory, which is one block. `read` fetches a column by position."""

    def __init__(self, names: list[str], rows: int, read: Callable[[int], Raw], named: bool = True) -> None:
        self.names, self.rows, self.read, self.named = names, rows, read, named

    def blocks(self, hints: Mapping[str, ParseHint], skip_blank: bool) -> Iterator[Block]:
        columns = {}
        for position, name in enumerate(self.names):
            if name in hints:
                try:
                    columns[name] = self.read(position)
                except Unsupported as error:
                    raise InputError(f"Column {name!r} holds {error}, not numbers, text or dates.") from None
        yield Block(self.rows, columns)


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: a module that is not loaded has no instances."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def is_dask(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame", "Series") or is_instance(data, "dask.array", "Array")


def computed(data: Any) -> Any:
    return data.compute() if is_dask(data) else data


def is_sparse(data: Any) -> bool:
    return is_instance(data, "scipy.sparse", "sparray", "spmatrix")


def as_array(data: Any) -> np.ndarray:
    """An array that changes no value: NumPy alone would make text of [1.5, "a"] and round [0.5, 2**60 + 1]."""
    if isinstance(data, np.ndarray):
        return data if is_instance(data, "numpy.ma", "MaskedArray") else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows are not all of one length.") from None
    changed = array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= EXACT_FLOATS).any())
    return np.array(data, object) if changed else array


def array_source(data: Any) -> Source:
    array = data if is_sparse(data) else as_array(data)
    if array.dtype.names and array.ndim == 1:
        fields = list(array.dtype.names)
        return InMemorySource(fields, len(array), lambda i: from_numpy(array[fields[i]]))
    if array.ndim != 2:
        advice = "; use reshape(1, -1) for one row, or reshape(-1, 1) for one column" if array.ndim == 1 else ""
        raise InputError(f"The data must have rows and columns, but its shape is {array.shape}{advice}.")
    names = [f"x{i}" for i in range(array.shape[1])]
    if is_sparse(array):
        matrix = _canonical(array)
    elif type(array) is np.ndarray and array.dtype.kind in "biuf":
        matrix = _native(array)
    else:
        return InMemorySource(names, len(array), lambda i: from_numpy(array[:, i], "untyped"), named=False)
    source = InMemorySource(names, matrix.shape[0], lambda i: matrix_column(matrix, i), named=False)
    source.matrix = matrix
    return source


def _native(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _canonical(matrix: Any) -> Any:
    """CSR or CSC with sorted, distinct, checked indices. It shares the user's arrays if they need no change."""
    from scipy import sparse

    if matrix.dtype.kind not in "biuf":
        raise InputError(f"The sparse matrix holds {matrix.dtype}, not real numbers.")
    try:
        if matrix.format not in ("csr", "csc"):
            entries = matrix.tocoo()
            matrix = sparse.coo_array((entries.data, (entries.row, entries.col)), shape=matrix.shape).tocsr()
        # A new object, because SciPy's checks change the one that they check and trust its cached flags.
        layout = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
        matrix = layout((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this when the last pointer is 0
            raise ValueError("indptr must not decrease")
    except ValueError as error:
        raise InputError(f"The sparse matrix is malformed: {error}.") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def from_numpy(values: np.ndarray, origin: Any = "string") -> Raw:
    """One column. `origin` is what its strings are taken for, if it has any."""
    kind = values.dtype.kind
    if type(values) is not np.ndarray:
        masked = np.ma.getmaskarray(values)
        return pick(from_numpy(np.asarray(values), origin), np.where(masked, -1, np.arange(len(values))))
    if kind in "biuf":
        return Numbers(_native(values))
    if kind == "M":
        return Dates(values.astype(MOMENT, copy=False))
    if kind == "m":
        return Numbers(values.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if kind not in "OUST":
        raise Unsupported(values.dtype)
    return from_objects(values.tolist(), origin)


def pick(distinct: Raw, codes: np.ndarray) -> Raw:
    """The column whose rows are `distinct[codes]`; code -1 is missing."""
    if isinstance(distinct, Text):
        return Text(np.append(distinct.codes, np.int32(-1))[codes], distinct.values, distinct.origin)
    dtype = distinct.values.dtype
    filler = np.array({"M": "NaT", "f": np.nan}.get(dtype.kind, 0), dtype)
    values = np.append(distinct.values, filler)[codes]
    if isinstance(distinct, Dates):
        return Dates(values)
    missing = codes < 0 if distinct.missing is None else np.append(distinct.missing, True)[codes]
    return Numbers(values, missing if dtype.kind != "f" and missing.any() else None)


def from_objects(values: list[Any], origin: Any = "string") -> Raw:
    """A column of Python objects, typed by what they are."""
    types = set(map(type, values))
    if types == {float}:
        return Numbers(np.array(values))
    if types == {str}:
        seen: dict[str, int] = {}
        return Text(np.array([seen.setdefault(value, len(seen)) for value in values], np.int32), list(seen), origin)
    if types == {int} or types == {bool}:
        return Numbers(_whole_numbers(values))
    absent = np.array([is_absent(value) for value in values], bool)
    if absent.any():
        present = from_objects([value for value, gone in zip(values, absent, strict=True) if not gone], origin)
        return pick(present, np.where(absent, -1, np.cumsum(~absent) - 1))
    return _from_present(values, types, origin)


def _from_present(values: list[Any], types: set[type], origin: Any) -> Raw:
    def all_are(*classes: type) -> bool:
        return all(issubclass(found, classes) for found in types)

    if not values or (all_are(numbers.Integral, np.bool_) and not types & {np.timedelta64}):
        return Numbers(np.array(values, bool) if types <= {bool, np.bool_} else _whole_numbers(list(map(int, values))))
    if all_are(datetime.timedelta, np.timedelta64):
        return from_numpy(np.array(values, "timedelta64[us]"))
    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        return Numbers(np.array(values, np.float64))
    if all_are(datetime.date, np.datetime64):
        return Dates(np.array([_in_utc(value) for value in values], MOMENT))
    if is_instance(values[0], "pandas", "Period") and len(types) == 1:
        return from_objects([period.to_timestamp() for period in values])
    if all_are(datetime.time):
        return Numbers(np.array([3600 * t.hour + 60 * t.minute + t.second + t.microsecond / 1e6 for t in values]))
    for found in types:
        if issubclass(found, list | tuple | set | dict | np.ndarray | complex):
            raise Unsupported(f"values of type {found.__name__}")
    # Strings beside numbers are as good as a CSV's cells.
    return from_objects([level(value) for value in values], origin if all_are(str, bytes) else "untyped")


def _whole_numbers(values: list[int]) -> np.ndarray:
    for dtype in (bool if type(values[0]) is bool else np.int64, np.uint64):
        try:
            return np.array(values, dtype)
        except OverflowError:
            continue
    return np.array([float(str(value)) for value in values])


def is_absent(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic | decimal.Decimal) and bool(value != value)


def _in_utc(moment: Any) -> Any:
    aware = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if aware else moment


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """The rows at some positions of an array, a sparse matrix or a frame, in the same type."""
    return data.take(rows) if hasattr(data, "iloc") or hasattr(data, "num_rows") else data[rows]
