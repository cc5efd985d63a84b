"""Columns that are read beside the features: times, fold numbers, ids."""

from typing import Any

import numpy as np

from hgb.dataset.dask_frame import goes_beside, read_frame
from hgb.dataset.dataset import Dataset
from hgb.dataset.storage.paged_partitions import ResourceLimits
from hgb.dataset.storage.paged_table import PagedData
from hgb.errors import InputError
from hgb.io.open_source import open_source
from hgb.io.read_columns import SchemaInference, read_whole
from hgb.io.read_options import ReadOptions, read_options
from hgb.io.source import Source
from hgb.io.targets import RoleColumns, given_values
from hgb.io.types.casting import convert_all, join_text
from hgb.io.types.na_values import na_by_column
from hgb.table.column_names import Names
from hgb.table.levels import categories
from hgb.table.raw_columns import Text
from hgb.table.table import Categories, Column, ColumnSpec, Dates, Table, is_missing


def by_row(given: Any, parameter: str, data: Any, table: Table, options: ReadOptions) -> Column:
    """A parameter that is an array or the name of a column of `data`, whose features are `table`."""
    if not isinstance(given, str):
        index = getattr(data, "index", None)
        values = given_values(given, parameter, table.rows, index if hasattr(index, "nlevels") else None)
    elif any(spec.name == given and not spec.empty for spec in table.schema.columns):
        values = RoleColumns(parameter, [table.column(table.schema.names.index(given))], [given], Source().where)
    elif isinstance(data, Dataset):
        raise InputError(f"The Dataset has no feature {given!r}. Pass `{parameter}` as an array.")
    else:
        source = open_source(data, options)
        names = Names(source.names, source.label).resolve(given, parameter)
        found = read_whole(SchemaInference(source, names, {}, True, na_by_column(source, options, {})), options, {})[1]
        values = RoleColumns(parameter, list(found.values()), names, source.where)
    column = values.single()
    column = categories(column) if isinstance(column, Text) else column
    values.refuse(is_missing(column), "missing")
    return column


def of_frame(frame: Any, names: Any, parameter: str) -> Any:
    """Some columns of a Dask frame, so that the others are not computed."""
    known = Names(list(map(str, frame.columns)), "the data")
    return frame[[frame.columns[known.positions[name]] for name in known.resolve(names, parameter)]]


def read_with_frame(
    frame: Any, roles: dict[str, Any], given: dict[str, Any], params: dict[str, Any]
) -> tuple[PagedData, Any, dict[str, Any]]:
    """A Dask frame's pages; the column that one of the `given` parameters names, if any; and these, out of Dask.

    They are computed together, since a shuffle puts the rows in another order each time.
    """
    names = {parameter: value for parameter, value in given.items() if isinstance(value, str)}
    lazy = {parameter: value for parameter, value in given.items() if goes_beside(frame, value)}
    lazy |= {parameter: of_frame(frame, name, parameter) for parameter, name in names.items()}
    limits = ResourceLimits.for_reading(params.get("memory_limit"), params.get("n_jobs"))
    pages, fetched = read_frame(frame, roles, read_options(params), limits, lazy)
    return pages, fetched.get("time" if "time" in names else "folds"), given | fetched | names


def ordered_values(column: Column, parameter: str) -> np.ndarray:
    if isinstance(column, Categories):
        raise InputError(f"`{parameter}` must hold dates or numbers, but it is text such as {column.levels[0]!r}.")
    return column.values


def as_written(source: Source, names: list[str]) -> dict[str, Column]:
    """Some columns of a source, with text left as it is."""
    spelled = Names(source.names, source.label).match(names, "id")
    blocks = list(source.blocks(dict.fromkeys(spelled, "text"), skip_blank=True)) if names else []
    return {name: _joined([block.columns[name] for block in blocks]) for name in spelled}


def _joined(parts: list[Any]) -> Any:
    if not all(isinstance(part, Text) for part in parts):
        return convert_all(parts, ColumnSpec("", "date" if isinstance(parts[0], Dates) else "number"))
    text = join_text(parts)
    return Categories(text.codes, [str(value) for value in text.as_list()])
