"""Levels such as NA and None, which a file keeps as text and `pandas.read_csv` turns into missing values."""

import numpy as np

from hgb.table.table import Categories, per_level

NA_LEVELS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "None", "NULL", "null", "NaN", "nan", "-NaN", "-nan"}
    | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)


def na_codes(levels: list[str]) -> dict[str, int]:
    """The code of missing, as "", and of each level that may stand for it."""

    def find() -> dict[str, int]:
        return {"": -1} | {level: levels.index(level) for level in NA_LEVELS.intersection(levels)}

    return per_level(levels, "NA codes", find)


def without_na_levels(column: Categories) -> Categories:
    """For text, in which a lone NA is no word."""
    absent = [code for code in na_codes(column.levels).values() if code >= 0]
    return Categories(np.where(np.isin(column.codes, absent), -1, column.codes), column.levels) if absent else column


def with_stand_ins(column: Categories, seen: tuple[str, ...]) -> Categories:
    """Of missing and the levels like NA, those that training has not `seen` become the first that it has."""
    codes = na_codes(column.levels)
    unseen = [code for level, code in codes.items() if level not in seen]
    if not unseen or not (rows := np.isin(column.codes, unseen)).any():
        return column
    levels = column.levels if seen[0] in codes else [*column.levels, seen[0]]
    return Categories(np.where(rows, np.int32(codes.get(seen[0], len(column.levels))), column.codes), levels)
