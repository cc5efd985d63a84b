"""Turns raw columns into the kind that a spec asks for, and joins blocks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hgb.io.source import BadValue
from hgb.table.levels import all_numerals, categories, level
from hgb.table.missing_levels import without_na_levels
from hgb.table.raw_columns import MOMENT, Decimals, Raw, Text
from hgb.table.table import Categories, Column, ColumnSpec, Dates, Numbers, is_missing


def convert(raw: Raw, spec: ColumnSpec) -> Column:
    """Raises BadValue for the first row that does not fit."""
    if spec.levels_in_doubt:
        return _with_levels_in_doubt(raw, spec)
    if isinstance(raw, Text):
        return _from_text(raw, spec)
    if spec.kind == ("number" if isinstance(raw, Numbers) else "date"):
        return Numbers(raw.values) if isinstance(raw, Decimals) else raw
    missing = is_missing(raw)
    if spec.empty or missing.all():
        return _all_missing(len(missing), spec)
    if spec.has_strings and (isinstance(raw, Dates) or (spec.digits is not None and not spec.words)):
        distinct, codes = np.unique(raw.values, return_inverse=True)
        spelled = [level(value) for value in distinct.tolist()]
        padded = [text.zfill(spec.digits or 0) if text.isdigit() else text for text in spelled]
        return categories(Text(np.where(missing, -1, codes), padded, "category"))
    row = int(missing.argmin())
    found = "a number" if isinstance(raw, Numbers) else "a date"
    expected = "text" if spec.has_strings else f"{spec.kind}s"
    raise BadValue(row, f"{raw.values[row]} is {found}, but the column holds {expected}")


def _with_levels_in_doubt(raw: Raw, spec: ColumnSpec) -> Column:
    try:
        if spec.kind == "number" and isinstance(raw, Text) and raw.origin == "category":
            raise BadValue(0, "the column holds categories")
        return convert(raw, replace(spec, levels_in_doubt=False))
    except BadValue as bad:
        raise BadValue(
            bad.row,
            f"{bad.problem.partition('. ')[0]}. The imported model's file does not say which levels this column has, "
            "if any. Pass import_model categories={column: its levels in the order of their codes} for each category",
        ) from None


def _from_text(text: Text, spec: ColumnSpec) -> Column:
    if spec.kind == "text":
        return without_na_levels(categories(text))
    if spec.kind == "category":
        if spec.digits and text.origin == "category":  # pandas reads the partition month=01 as the category 1
            text = replace(text, values=[f"{v:0{spec.digits}}" if type(v) is int else v for v in text.as_list()])
        column = categories(text)
        # One number may be a level never seen. A file with nothing else has codes in place of the levels.
        if spec.words and text.origin == "untyped" and len(column.levels) > 1 and all_numerals(column.levels):
            raise BadValue(int(is_missing(column).argmin()), "every value is a number, but the column holds text")
        return column
    if spec.empty:
        return _all_missing(len(text.codes), spec)
    from hgb.io.types.text_parsing import parse_dates, parse_numbers

    if text.origin == "category":
        if not all(isinstance(value, str) for value in text.as_list()):
            spec = replace(spec, decimal=".")  # as `level` writes numbers
        text = replace(text, values=[level(value) for value in text.as_list()])
    return parse_numbers(text, spec.decimal) if spec.kind == "number" else parse_dates(text, spec.dayfirst)


def _all_missing(rows: int, spec: ColumnSpec) -> Column:
    if spec.has_strings:
        return Categories(np.full(rows, -1, np.int32), [])
    return Numbers(np.full(rows, np.nan)) if spec.kind == "number" else Dates(np.full(rows, "NaT", MOMENT))


def needs_spelling(raw: Raw, spec: ColumnSpec) -> bool:
    """Whether a text file's block was parsed as something else than its column turned out to be."""
    if isinstance(raw, Decimals) and raw.mark != spec.decimal:
        return True
    return not isinstance(raw, Text) and spec.kind != ("number" if isinstance(raw, Numbers) else "date")


def convert_all(parts: Sequence[Raw], spec: ColumnSpec) -> Column:
    """One column from its blocks."""
    texts = [part for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return convert(join_text(texts), spec)
    columns, start = [], 0
    for part in parts:
        try:
            columns.append(convert(part, spec))
        except BadValue as bad:
            raise BadValue(start + bad.row, bad.problem) from None
        start += len(part.codes if isinstance(part, Text) else part.values)
    return join(columns)


def join_text(parts: Sequence[Text]) -> Text:
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part.values, list) for part in parts):
        seen: dict[object, int] = {}
        codes = np.array([seen.setdefault(value, len(seen)) for part in parts for value in part.as_list()], np.int32)
        values = list(seen)
    else:
        import pyarrow as pa

        encoded = pa.concat_arrays([part.values.cast(pa.large_string()) for part in parts]).dictionary_encode()
        codes, values = encoded.indices.to_numpy(), encoded.dictionary
    renumbered = np.split(codes, np.cumsum([len(part.values) for part in parts[:-1]]))
    rows = [part.per_row(new, -1) for part, new in zip(parts, renumbered, strict=True)]
    return Text(np.concatenate(rows), values, parts[0].origin)


def join(parts: Sequence[Column]) -> Column:
    """Blocks of one kind, end to end."""
    if len(parts) == 1:
        return parts[0]
    if coded := [Text(part.codes, part.levels, "category") for part in parts if isinstance(part, Categories)]:
        return categories(join_text(coded))
    if numbers := [part for part in parts if isinstance(part, Numbers)]:
        return _join_numbers(numbers)
    return Dates(np.concatenate([part.values for part in parts if isinstance(part, Dates)]))


def _join_numbers(parts: list[Numbers]) -> Numbers:
    # A block without values has no say in the type.
    filled = [part.values for part in parts if part.missing is None or not part.missing.all()] or [parts[0].values]
    dtype = np.result_type(*{values.dtype for values in filled})
    if dtype.kind == "f" and all(values.dtype.kind in "iu" and values.min(initial=0) >= 0 for values in filled):
        dtype = np.dtype(np.uint64)  # NumPy would make floats of int64 with uint64
    values = np.concatenate([part.values for part in parts], dtype=dtype, casting="unsafe")
    if all(part.missing is None for part in parts):
        return Numbers(values)
    missing = np.concatenate([is_missing(part) for part in parts])
    if dtype.kind != "f":
        return Numbers(values, missing)
    values[missing] = np.nan
    return Numbers(values)
