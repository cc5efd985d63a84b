"""Text columns to numbers and dates. Each distinct value is parsed once."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hgb.io.source import BadValue
from hgb.io.types.date_formats import DateReadings
from hgb.io.types.number_formats import Numerals, first_bytes, flags, is_marker, matches
from hgb.table.column_names import listed
from hgb.table.raw_columns import Text
from hgb.table.table import Dates, Numbers

_BOOLEAN = "(?i)^(true|false)$"
_BOUND = r"^([<>≤≥~]=?|<>)\pZ*[-+]?[.,]?\d"  # a measurement past an instrument's limit
_CODE = r"^[A-Za-z]{1,3}-?\d|^\d+(\.\d+){2}"  # V57 beside 250.01, or 1.2.3 beside 1.2
_SEASON = rf"^\d\d({'|'.join(f'{year:02}[-/]{(year + 1) % 100:02}' for year in range(100))})$"  # 2011-12


def parse_numbers(text: Text, mark: str | None) -> Numbers:
    values = pc.utf8_trim_whitespace(text.as_arrow())
    numerals, boolean, marker = Numerals(values), matches(values, _BOOLEAN), is_marker(values)
    if (row := _first_row(text, bad := ~(numerals.readable(mark) | boolean | marker))) is not None:
        code = text.codes[row]
        if not (numerals.with_point[code] or numerals.with_comma[code]):
            problem = f"is not a number{_advice(text, bad, code)}"
        elif mark is None:
            problem = "could have a decimal comma or a thousands comma. Pass decimal=',' or decimal='.'"
        else:
            problem = f"does not have the column's decimal mark, {mark!r}. Pass `decimal`, or list it in `na_values`"
        raise BadValue(row, f"{_quoted(text, row)} {problem}")
    parsed = numerals.parse(mark).values
    true = flags(pc.starts_with(values, "t", ignore_case=True))
    parsed = true if boolean.any() and (boolean | marker).all() else np.where(boolean, true, parsed)
    if parsed.dtype.kind == "f":
        return Numbers(text.per_row(parsed, np.nan))
    missing = text.per_row(marker, True)
    return Numbers(text.per_row(parsed, 0), missing if missing.any() else None)


def parse_dates(text: Text, dayfirst: bool | None) -> Dates:
    values = pc.utf8_trim_whitespace(text.as_arrow())
    readings = DateReadings(values)
    moments = readings.parse(dayfirst)
    if (row := _first_row(text, bad := np.isnat(moments) & ~is_marker(values))) is not None:
        code = text.codes[row]
        if np.isnat(readings.day_first[code]) and np.isnat(readings.month_first[code]):
            problem = f"is not a date{_advice(text, bad, code)}"
        elif dayfirst is None:
            problem = "could have the day or the month first. Pass dayfirst=True or dayfirst=False"
        else:
            problem = f"is not a date with the {'day' if dayfirst else 'month'} first. Pass `dayfirst` or `na_values`"
        raise BadValue(row, f"{_quoted(text, row)} {problem}")
    return Dates(text.per_row(moments, "NaT"))


def _first_row(text: Text, bad_values: np.ndarray) -> int | None:
    if bad_values.any() and (rows := text.per_row(bad_values, False)).any():
        return int(rows.argmax())
    return None


def _advice(text: Text, bad_values: np.ndarray, first: int) -> str:
    """Lists the other bad values too, so that one more try is enough."""
    codes = np.flatnonzero(bad_values & (text.counts() > 0))
    others = text.as_arrow().take(codes[codes != first]).to_pylist()
    also = f", and neither {'are' if len(others) > 1 else 'is'} {listed(others)}" if others else ""
    return (
        f"{also}. To read such values as missing, list them in `na_values`; or train with the column in `categorical`"
    )


def _quoted(text: Text, row: int) -> str:
    value = text.as_arrow()[int(text.codes[row])].as_py()
    return repr(value if len(value) <= 60 else value[:60] + "…")


def _matches_among(values: Any, pattern: str, initials: str) -> np.ndarray:
    """`matches` for a pattern that starts with one of `initials`. A look at one byte rules most values out."""
    found = np.isin(first_bytes(values), [initial.encode()[0] for initial in initials])
    found[found] = matches(values.filter(found), pattern)
    return found


def _is_prose(values: Any) -> np.ndarray:
    """Ten words or more. Scripts without spaces take two bytes more for each character."""
    spaces, characters = pc.count_substring(values, " ").to_numpy(), pc.utf8_length(values).to_numpy()
    return (spaces >= 9) | (pc.binary_length(values).to_numpy() - characters >= 60)


def count_forms(text: Text, most_words: int) -> tuple[Counter[str], list[str]]:
    """How many rows have each form that `TypeCounts` weighs, and some distinct values that have none of them."""
    values, rows = pc.utf8_trim_whitespace(text.as_arrow()), text.counts()
    marker, boolean = is_marker(values), _matches_among(values, _BOOLEAN, "tTfF")
    forms = {"marker": marker & (pc.binary_length(values).to_numpy() > 0), "boolean": boolean}
    word = ~(marker | boolean)
    if matches(values, r"^[^A-Za-z]*(\d|(?i:inf))").any():
        numerals = Numerals(values)
        number, either = numerals.with_point | numerals.with_comma, numerals.with_point & numerals.with_comma
        forms |= {
            "number": number,
            "fraction": number & ~numerals.whole,
            "large": numerals.whole & matches(numerals.text, r"^[-+]?0*([2-9]\d|[1-9]\d\d)"),
            "padded": numerals.whole & matches(values, r"^0\d"),
            "point": numerals.with_point & ~either,
            "comma": numerals.with_comma & ~either,
            "1.234": either & numerals.has_point,
        }
        word &= ~number
    if word.any():
        readings = DateReadings(values)
        by_day, by_month = ~np.isnat(readings.day_first), ~np.isnat(readings.month_first)
        forms |= {
            "date": by_day | by_month,
            "day first": by_day & ~by_month,
            "month first": by_month & ~by_day,
        }
        word &= ~forms["date"]
        forms |= {"bound": word & _matches_among(values, _BOUND, "<>≤≥~"), "code": word & matches(values, _CODE)}
        forms["prose"] = word & _is_prose(values)
        if forms["date"].any():
            forms["season"] = matches(values, _SEASON)
    counts = Counter({form: int(rows[which].sum()) for form, which in (forms | {"word": word}).items()})
    some = np.flatnonzero(word & (rows > 0))[: 100 * most_words]  # values repeat only if their padding differed
    return counts, pc.unique(values.take(some))[:most_words].to_pylist()
