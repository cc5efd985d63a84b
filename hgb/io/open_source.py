"""Picks the source for whatever a user passes."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hgb.errors import InputError
from hgb.io.formats.arrays import InMemorySource, array_source, as_array, computed, from_numpy, is_instance, is_sparse
from hgb.io.formats.dataframes import arrow_source, from_arrow, pandas_source, polars_column
from hgb.io.read_options import DEFAULT_OPTIONS, ReadOptions
from hgb.io.source import Source
from hgb.table.table import Schema


def open_source(data: Any, options: ReadOptions, schema: Schema | None = None) -> Source:
    """`schema` is that of the model for which the data is read, if there is one."""
    data = computed(data)
    first = _first(data)
    if isinstance(first, str | os.PathLike):
        from hgb.io.formats.paths import open_files

        if first is not data and not all(isinstance(item, str | os.PathLike) for item in data):
            raise InputError("The data must be a list of paths or a list of rows. Put a single row in a list.")
        return open_files(data, options).for_schema(schema)
    wanted = set(schema.names) if schema and schema.may_have_lists else set()
    if is_instance(data, "pandas", "DataFrame"):
        return pandas_source(data, wanted)
    if is_instance(data, "pandas", "Series"):
        raise InputError("The data is a Series. Use to_frame() for one column, or to_frame().T for one row.")
    if isinstance(first, Mapping) and not is_sparse(data):  # a DOK matrix is a dict
        return pandas_source(_frame_of(data, wanted), wanted)
    if is_instance(data, "polars", "LazyFrame") or (hasattr(data, "__arrow_c_stream__") and not _is_arrow_column(data)):
        return arrow_source(data)
    if isinstance(data, list | tuple) or hasattr(data, "__array__") or is_sparse(data):
        return array_source(data)
    raise InputError(f"The data must be a path, a frame, an array or a sparse matrix, not {type(data).__name__}.")


def _first(data: Any) -> Any:
    return data[0] if isinstance(data, list | tuple) and data else data


def is_sparse_input(data: Any) -> bool:
    """Whether the data is a sparse matrix, in memory or in files."""
    if not isinstance(_first(data), str | os.PathLike):
        return is_sparse(data)
    from hgb.io.formats.paths import has_libsvm

    return has_libsvm(data)


def _frame_of(data: Any, wanted: set[str]) -> Any:
    """A dict of columns, a dict that is one row, or a list of such rows."""
    import pandas as pd

    def is_cell(name: Any, value: Any) -> bool:
        return pd.api.types.is_scalar(value) or (f"{name}[0]" in wanted and all(map(np.isscalar, value[:1])))

    one_row = isinstance(data, Mapping) and all(is_cell(*item) for item in data.items())
    try:
        return pd.DataFrame([data] if one_row else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not a table: {error}.") from None


def _is_arrow_column(value: Any) -> bool:
    return is_instance(value, "pyarrow", "Array", "ChunkedArray") or is_instance(value, "polars", "Series")


def open_values(value: Any, parameter: str) -> Source:
    """The source for a parameter that has an entry, or a row of entries, for each row of the data."""
    value = computed(value)
    if is_instance(value, "pandas", "Series"):
        source = pandas_source(value.to_frame(parameter if value.name is None else value.name))
        source.named = value.name is not None
        return source
    if _is_arrow_column(value):
        column = polars_column(value) if hasattr(value, "to_arrow") else value
        return InMemorySource([parameter], len(column), lambda _: from_arrow(column), named=False)
    if hasattr(value, "columns"):
        return open_source(value, DEFAULT_OPTIONS)
    array = as_array(value.toarray() if is_sparse(value) else value)
    if array.ndim not in (1, 2):
        raise InputError(f"`{parameter}` must have one entry for each row, but its shape is {array.shape}.")
    columns = [array] if array.ndim == 1 else list(array.T)
    names = [parameter] if len(columns) == 1 else [f"{parameter}[{i}]" for i in range(len(columns))]
    return InMemorySource(names, len(array), lambda i: from_numpy(columns[i]), named=False)
