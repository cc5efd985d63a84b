"""pandas, polars and Arrow tables as sources."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from hgb.io.formats.arrays import (
    EXACT_FLOATS,
    InMemorySource,
    Unsupported,
    from_numpy,
    from_objects,
    is_absent,
    is_instance,
    pick,
)
from hgb.io.formats.list_columns import (
    TAG_SEPARATOR,
    as_matrix,
    is_list,
    is_number_list,
    list_width,
    spread_names,
    width_among,
)
from hgb.io.source import Source
from hgb.table.raw_columns import Raw, Text
from hgb.table.table import Numbers

FEW_ROWS = 8  # up to here, one conversion of a whole pandas frame is quicker than fetching its columns
_MANY_COLUMNS = 16


def pandas_source(frame: Any, wanted: Collection[str] = ()) -> Source:
    """`wanted` are a model's columns, which tell the length of lists that are missing in every row."""
    names = [str(name) for name in frame.columns.tolist()]
    source = InMemorySource(names, len(frame), lambda i: from_pandas(frame.iloc[:, i]))
    if len(names) >= _MANY_COLUMNS and _is_one_array(frame):
        matrix = frame.to_numpy()
        source.read = lambda i: from_numpy(matrix[:, i])
    source.index = frame.index
    lists = {}
    for at, dtype in enumerate(frame.dtypes.tolist()):
        if (width := wanted and width_among(names[at], wanted)) or (dtype.kind == "O" and _holds_lists(frame, at)):
            array = _as_arrow(frame.iloc[:, at])
            if array is not None and (width := width or list_width(array)):
                lists[names[at]] = array, width
    return _with_lists_spread(source, lists)


def _holds_lists(frame: Any, at: int) -> bool:
    series = frame.iloc[:, at]
    if not isinstance(series.dtype, np.dtype):
        return hasattr(series.dtype, "pyarrow_dtype") and is_number_list(series.dtype.pyarrow_dtype)
    first = next((value for value in series.to_numpy() if not is_absent(value)), None)
    return isinstance(first, list | tuple | np.ndarray)


def _as_arrow(series: Any) -> Any:
    """None if Arrow has no type for its values."""
    import pyarrow as pa

    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:
        return None


def _with_lists_spread(source: InMemorySource, lists: dict[str, tuple[Any, int]]) -> Source:
    """`lists` has an Arrow array and a width for some of the columns."""
    if not lists:
        return source
    read_whole, matrix = source.read, cache(lambda name: as_matrix(name, *lists[name]))
    source.list_widths = widths = {name: width for name, (_, width) in lists.items()}
    places = [(at, name, place) for at, name in enumerate(source.names) for place in range(widths.get(name, 1))]

    def read(index: int) -> Raw:
        at, name, place = places[index]
        return Numbers(matrix(name)[place]) if name in lists else read_whole(at)

    source.names, source.read = spread_names(source.names, widths), read
    return source


def _is_one_array(frame: Any) -> bool:
    """Whether `to_numpy` gives a view of numbers. Its columns are far quicker to fetch than the frame's."""
    dtypes, row = set(frame.dtypes.tolist()), frame.iloc[:1]
    if len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return False
    return np.may_share_memory(row.to_numpy(), row.to_numpy())


def few_pandas_rows(frame: Any, all_numbers: bool) -> Source:
    """The same values as `pandas_source`, for a schema that already knows their kinds."""

    def read(index: int) -> Raw:
        # A cell does not show that it is a level, and a level that is not text is spelled by its own type.
        types = set(map(type, cells[index]))
        if types == {str} or (isinstance(dtypes[index], np.dtype) and types.isdisjoint((list, np.ndarray))):
            return from_objects(cells[index])
        return from_pandas(frame.iloc[:, index])

    source = InMemorySource([str(name) for name in frame.columns.tolist()], len(frame), read)
    if all_numbers:
        matrix = frame.to_numpy()
        if matrix.dtype.kind in "biu" or (matrix.dtype.kind == "f" and not (np.abs(matrix) >= EXACT_FLOATS).any()):
            source.matrix, source.read = matrix, lambda i: Numbers(matrix[:, i])
            return source
    cells, dtypes = frame.to_numpy(dtype=object).T.tolist(), frame.dtypes.tolist()
    return source


def from_pandas(series: Any) -> Raw:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        return Text(series.array.codes.astype(np.int32), dtype.categories.tolist(), "category", bool(dtype.ordered))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_pandas(series.dt.tz_convert(None))
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(series.dt.to_timestamp())
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(series.sparse.to_dense())
    if hasattr(series.array, "__arrow_array__") and not isinstance(dtype, pd.IntervalDtype):
        return from_arrow(series.array.__arrow_array__())
    try:
        # With a None among them, pandas compares strings whole, not as C strings that end at a NUL or a surrogate.
        codes, distinct = pd.factorize(np.append(series.to_numpy(object), np.array([None])))
    except TypeError:
        if (array := _as_arrow(series)) is not None:
            return from_arrow(array)
        raise Unsupported("lists or other containers") from None
    return pick(from_objects(distinct.tolist()), codes[:-1])


def arrow_source(data: Any, widths: Mapping[str, int] | None = None) -> Source:
    """`widths` are those of its lists, if it is one block of several."""
    import pyarrow as pa

    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_instance(data, "polars", "DataFrame"):
        table = data.with_columns(_within_64_bits(data[name]) for name in _wide_integers(data.schema)).to_arrow()
    else:
        table = pa.table(data)
    table = table.drop_columns(stored_index(table.schema))
    source = InMemorySource(table.column_names, table.num_rows, lambda i: from_arrow(table.column(i)))
    lists = {}
    for at, field in enumerate(table.schema):
        if is_number_list(field.type):
            lists[field.name] = table[at], list_width(table[at]) if widths is None else widths.get(field.name, 0)
    return _with_lists_spread(source, {name: own for name, own in lists.items() if own[1]})


def _wide_integers(schema: Any) -> list[str]:
    return [name for name, dtype in schema.items() if str(dtype) in ("Int128", "UInt128")]


def _within_64_bits(series: Any) -> Any:
    """Arrow has no wider integers. As in a CSV, they stay exact if they fit, and are otherwise floats."""
    import polars as pl

    exact = (series.cast(dtype, strict=False) for dtype in (pl.Int64, pl.UInt64))
    return next((cast for cast in exact if cast.null_count() == series.null_count()), series.cast(pl.Float64))


def polars_column(series: Any) -> Any:
    return (_within_64_bits(series) if _wide_integers({"": series.dtype}) else series).to_arrow()


def stored_index(schema: Any) -> list[str]:
    """The columns in which pandas has saved a frame's row labels. They were not features in the frame either."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = "__index_level_", "__null_dask_index__"
    return [name for name in saved if name in schema.names and name.startswith(unnamed)]


def from_arrow(array: Any) -> Raw:
    import pyarrow as pa

    try:
        return _from_arrow(array)
    except pa.ArrowNotImplementedError:
        raise Unsupported(array.type) from None


def _from_arrow(array: Any) -> Raw:
    import pyarrow as pa

    types, found = pa.types, array.type
    if not len(array):  # Arrow 17 cannot join no chunks of a dictionary
        array = pa.nulls(0, found)
    if isinstance(found, pa.BaseExtensionType):
        if found.extension_name.startswith("pandas."):  # periods and intervals
            return from_pandas(pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array]).to_pandas())
        return from_arrow(array.cast(found.storage_type))
    if is_list(found, types.is_string, types.is_large_string, types.is_string_view, types.is_null):
        import pyarrow.compute as pc

        return from_arrow(pc.binary_join(array.cast(pa.large_list(pa.string())), TAG_SEPARATOR))
    if types.is_string_view(found) and pa.cpp_version_info.major < 18:  # which cannot cast it
        array = pa.array(array.to_numpy(zero_copy_only=False), pa.large_string())
    elif types.is_string(found) or types.is_string_view(found):
        array = array.cast(pa.large_string())  # so that joining chunks cannot overflow
    if types.is_large_string(array.type):
        array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if types.is_dictionary(array.type):
        codes = array.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        if types.is_dictionary(found):
            return Text(codes, array.dictionary.to_pylist(), "category", found.ordered)
        return Text(codes, array.dictionary, "string")
    if array.null_count and (types.is_integer(found) or types.is_boolean(found)):
        filled = array.fill_null(False if types.is_boolean(found) else 0)
        return Numbers(filled.to_numpy(zero_copy_only=False), array.is_null().to_numpy(zero_copy_only=False))
    if types.is_nested(found):
        raise Unsupported("lists of numbers that differ in length" if is_number_list(found) else found)
    if types.is_time64(found):  # Python's times stop at the microsecond
        ticks = array.cast(pa.int64()).to_numpy(zero_copy_only=False)
        return Numbers(ticks / (1e9 if found.unit == "ns" else 1e6))
    if types.is_decimal(found):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    return from_numpy(array.to_numpy(zero_copy_only=False))
