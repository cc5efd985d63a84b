"""Whether rows repeat because their columns are discrete, in which case new rows will repeat them too."""

from collections.abc import Sequence

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.table.table import Categories, Column, Table, is_missing

_CATALOGUE_REPEATS, _NAMED_REPEATS = 20, 10  # whole tables are seldom oversampled this many times
_NARROW_COLUMNS = 3
_LEEWAY = 3  # columns are rarely quite independent
_COVERAGE = 0.25  # of new rows, that would equal a known row by chance
_DETERMINING_COLUMNS = 8
_MOST_COLUMNS = 1000


def are_natural(distinct: Table, counts: np.ndarray, rows: int) -> bool:
    """`distinct` is a sample of the distinct rows of a table of `rows`, and `counts` says how often each occurs."""
    # Draws from a catalogue vary in number, and a table that was pasted many times does not.
    if counts.mean() >= _CATALOGUE_REPEATS and np.ptp(counts):
        return True
    if len(distinct.schema.columns) > _MOST_COLUMNS:
        return False
    columns = [distinct.column(index) for index in range(len(distinct.schema.columns))]
    codes = [dense_codes(column) for column in columns]
    if any(
        spec.kind == "text" and _tell_apart([own]) for spec, own in zip(distinct.schema.columns, codes, strict=True)
    ):
        return False  # nobody writes the same sentences twice
    is_named = _tell_apart([own for own, column in zip(codes, columns, strict=True) if isinstance(column, Categories)])
    if is_named and (counts.mean() >= _NAMED_REPEATS or sum(own.any() for own in codes) <= _NARROW_COLUMNS):
        return True
    return _are_by_chance(columns, codes, counts, rows)


def _are_by_chance(columns: list[Column], codes: list[np.ndarray], counts: np.ndarray, rows: int) -> bool:
    """Whether independent columns would repeat rows about as often, or leave few combinations unseen."""
    for column, own in zip(columns, codes, strict=True):
        if not is_discrete(column) and own.max() >= MAX_BINS and _tell_apart([own]):
            return False  # a fine measurement does not come out the same twice
    expected = np.full(len(counts), float(rows))
    for own in _independent(codes, columns):
        expected *= np.bincount(own, counts)[own] / counts.sum()
    explained = np.minimum(counts - 1, _LEEWAY * expected).sum() / max((counts - 1).sum(), 1)
    coverage = np.minimum(expected / counts.mean(), 1).mean()
    return bool(explained >= 0.5 or coverage >= _COVERAGE)


def dense_codes(column: Column) -> np.ndarray:
    """Numbers from 0 up that are equal where the values are."""
    if isinstance(column, Categories):
        return np.unique(column.codes, return_inverse=True)[1]
    codes = np.unique(column.values, return_inverse=True)[1]
    return np.unique(np.where(is_missing(column), -1, codes), return_inverse=True)[1]


def is_discrete(column: Column) -> bool:
    if isinstance(column, Categories) or column.values.dtype.kind != "f":
        return True
    return bool(((column.values == np.rint(column.values)) | is_missing(column)).all())


def determines(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether rows with equal dense codes in `first` are also equal in `second`."""
    by_code = np.zeros(first.max() + 1, second.dtype)
    by_code[first] = second
    return bool((by_code[first] == second).all())


def _tell_apart(columns: Sequence[np.ndarray]) -> bool:
    """Whether together they take at least half as many values as there are rows."""
    joint = np.zeros(1, np.int64)
    for codes in columns:
        values, joint = np.unique(joint * len(codes) + codes, return_inverse=True)
        if 2 * len(values) >= len(codes):
            return True
    return False


def _independent(codes: list[np.ndarray], columns: list[Column]) -> list[np.ndarray]:
    """Without columns that only describe another, as a town does a street. A measurement describes nothing."""
    keys: list[np.ndarray] = []
    kept, described = [], []
    for index in np.argsort([-own.max() for own in codes], kind="stable"):
        own = codes[index]
        if any(determines(key, own) for key in keys[:_DETERMINING_COLUMNS]):
            described.append(own)
            continue
        kept.append(own)
        if isinstance(columns[index], Categories) or not _tell_apart([own]):
            keys.append(own)
    # An id determines every column, but copies are still copies without it.
    return codes if _tell_apart(described) else kept
