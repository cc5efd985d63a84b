"""Frames, arrays and sparse matrices give the same columns, and are matched to a schema by name and value."""

import datetime
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from hgb.errors import InputError
from hgb.io.read_table import describe_columns, read_features, read_training
from hgb.table.table import Categories, Schema, is_missing

DAY = datetime.datetime(2024, 1, 31, 8)
CELLS = {
    'price [€], "net"': [1.5, None, np.inf],
    "名前": ["b", None, "a"],
    "big": [2**60 + 1, None, 2**60],
    "flag": [True, None, False],
    "when": [DAY, None, DAY + datetime.timedelta(seconds=1)],
}
ARROW = pa.table(CELLS)


def cells(column):
    values = (
        [[*column.levels, None][c] for c in column.codes] if isinstance(column, Categories) else column.values.tolist()
    )
    return [None if missing else value for value, missing in zip(values, is_missing(column), strict=True)]


def contents(table):
    return {name: cells(table.column(i)) for i, name in enumerate(table.schema.names)}


def train(data, **options):
    return read_training(data, np.arange(data.shape[0] if hasattr(data, "shape") else len(data)), **options)[0]


FRAMES = {
    "arrow": ARROW,
    "arrow in chunks": pa.concat_tables([ARROW[:1], ARROW[1:]]),
    "polars": pl.DataFrame(CELLS),
    "polars categories": pl.DataFrame(CELLS).with_columns(pl.col("名前").cast(pl.Categorical)),
    "pandas objects": pd.DataFrame(CELLS, dtype=object),
    "pandas arrow": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": pd.DataFrame(CELLS, dtype=object).astype(
        dict(zip(CELLS, ["Float64", "string", "Int64", "boolean", "datetime64[ns]"], strict=True))
    ),
}


@pytest.mark.parametrize("name", FRAMES)
def test_every_frame_keeps_its_values(name):
    table = train(FRAMES[name])
    assert contents(table) == CELLS
    assert [spec.kind for spec in table.schema.columns] == ["number", "category", "number", "number", "date"]
    assert contents(read_features(FRAMES[name], table.schema)[0]) == CELLS
    assert contents(table.take(np.array([2, 1]))) == {key: [value[2], value[1]] for key, value in CELLS.items()}


def test_parquet_and_dicts(tmp_path):
    pl.DataFrame(CELLS).write_parquet(tmp_path / "t.parquet")
    table, _ = read_training(tmp_path / "t.parquet", [1, 2, 3])
    assert contents(table) == CELLS
    row = {name: values[0] for name, values in CELLS.items()}
    assert contents(read_features(row, table.schema)[0]) == {name: [value] for name, value in row.items()}


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (pd.Series([DAY]).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), DAY),
        (pd.Series([DAY.replace(hour=10, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))], dtype=object), DAY),
        (pd.Series(["2024-01-31 08:00"]), DAY),
        (pd.Series([pd.Period("2024-01", "M")]), datetime.datetime(2024, 1, 1)),
        (pd.Series([pd.Timedelta(minutes=2)]), 120),
        (pd.Series([datetime.time(1, 0, 30)]), 3630),
        (pd.Series([Decimal("0.1")]), 0.1),
        (pd.Series([2**64 - 1]), 2**64 - 1),
        (pd.Series([2**60 + 1]), 2**60 + 1),
        (pd.Series([2.5], dtype="Sparse[float]"), 2.5),
        (pd.Series(["2.5"]), 2.5),
        (pd.Series(["25"]), "25"),
        (pd.Series([b"x"]), "x"),
        (pd.cut(pd.Series([1]), [0, 2]), "(0, 2]"),
    ],
)
def test_other_types_read_alike_in_training_and_in_one_row(series, expected):
    frame = pd.DataFrame({"a": series, "b": 0.5})
    table = train(frame)
    assert cells(table.column(0)) == cells(read_features(frame, table.schema)[0].column(0)) == [expected]


@pytest.mark.parametrize("rows", [1, 20])
def test_columns_are_matched_by_name(rows):
    frame = pd.DataFrame({"age": np.arange(rows), "size": np.arange(rows) + 0.5})
    table = train(frame)
    assert contents(read_features(frame.assign(more=1)[["more", "size", "age"]], table.schema)[0]) == contents(table)
    with pytest.raises(InputError, match=r"no column 'size'.*Did you mean 'Size'"):
        read_features(frame.rename(columns={"size": "Size"}), table.schema)
    with pytest.raises(InputError, match=r"More than one .*'age'"):
        read_features(frame[["age", "size", "age"]], table.schema)
    with pytest.raises(InputError, match=r"takes 2 columns .* has 3"):
        read_features(np.ones((rows, 3)), table.schema)


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        ([1.5, 2.0], ["1.5", " 2"], [1.5, 2]),
        ([1.5, 2.0], pd.Categorical([7, 3]), [7, 3]),
        ([1.5, 2.0], ["1.5", "abc"], "'a', row 1: 'abc'"),
        ([1.5, 2.0], [DAY, DAY], "'a', row 0.* is a date"),
        ([DAY, DAY], [1, 2], "'a', row 0.* is a number"),
        (["1", "2"], [2.0, np.nan], ["2", None]),
        (pd.Categorical([1, 2]), ["2.0", "1"], ["2", "1"]),
        (pd.Categorical([True, False]), ["true", "FALSE"], ["True", "False"]),
        (["006000", "123456"], [6000, 123456], ["006000", "123456"]),
        (["06", "123"], [6, 123], "'a', row 0.* holds text"),
        (["x", "y"], [0, 1], "'a', row 0.* holds text"),
        (["x", "y"], [np.nan, np.nan], [None, None]),
        (["x", "y"], pd.Categorical(["y", "new"], ["z", "y", "new"]), ["y", "new"]),
    ],
)
def test_a_column_of_another_type_means_the_same_or_is_refused(trained, given, expected, repeats):
    schema = train(pd.DataFrame({"a": trained})).schema
    frame = pd.concat([pd.DataFrame({"a": given})] * repeats)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_features(frame, schema)
    else:
        assert cells(read_features(frame, schema)[0].column(0)) == expected * repeats


def test_levels_are_sorted_distinct_and_in_use():
    column = train(pd.DataFrame({"a": pd.Categorical(["b", " b", "", "a"], ["z", "b", " b", "", "a"])})).column(0)
    assert (column.levels, column.codes.tolist()) == (["a", "b"], [1, 1, -1, 0])


def test_an_int8_frame_is_not_copied():
    values = np.ones((50, 30), np.int8)
    table = train(pd.DataFrame(values, copy=False))
    assert all(np.shares_memory(column.values, values) and column.values.dtype == np.int8 for column in table.columns)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32])
def test_a_numeric_array_stays_whole(dtype):
    array = np.asfortranarray(np.eye(6, dtype=dtype))[::2]
    table = train(array)
    assert table.matrix is array
    assert read_features(array, table.schema)[0].matrix is array
    assert np.shares_memory(table.column(2).values, array)
    assert contents(table.take([1]))["x2"] == [1]


def test_lists_and_other_arrays():
    rows = [[0.5, 2**60 + 1, "a"], [None, 3, "b"]]
    assert contents(train(rows)) == {"x0": [0.5, None], "x1": [2**60 + 1, 3], "x2": ["a", "b"]}
    assert contents(train(np.array([["1", "a"], ["NA", "b"]]))) == {"x0": [1, None], "x1": ["a", "b"]}
    assert contents(train(np.ma.array([[1], [2]], mask=[[0], [1]]))) == {"x0": [1, None]}
    assert contents(train(np.array([(1, "a")], [("n", int), ("s", "U1")]))) == {"n": [1], "s": ["a"]}


def test_array_columns_are_picked_by_position():
    array = np.array([[1.0, 2, 3], [4, 5, 6]])
    table = train(array, ignore=[0], categorical=2)
    assert contents(table) == {"x1": [2, 5], "x2": ["3", "6"]}
    for given in (array, array[:, 1:]):
        assert contents(read_features(given, table.schema)[0]) == contents(table)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(2), {}, "reshape"),
        ([[1, 2], [3]], {}, "one length"),
        (np.ones((2, 1), complex), {}, "'x0' holds complex"),
        (pd.DataFrame({"a": [[1], [2, 3]]}), {}, "'a' holds"),
        (pa.table({"a": [[1], [2, 3]]}), {}, "'a' holds list"),
        (object(), {}, "not object"),
        (np.ones((2, 1)), {"ignore": "x0"}, "left to learn from"),
        (np.ones((2, 1)), {"ignore": "id"}, "'id', given as `ignore`"),
        (np.ones((2, 1)), {"categorical": [5]}, "position 5"),
        (sparse.eye(2), {"categorical": [0]}, "sparse"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(InputError, match=message):
        read_training(data, [0, 1], **options)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok"])
def test_sparse_equals_dense(layout):
    dense = np.array([[0, 1.5], [2, 0], [0, 3]])
    table = train(sparse.csr_matrix(dense).asformat(layout))
    assert table.matrix.format == ("csc" if layout == "csc" else "csr")
    assert contents(table.take([2, 0])) == contents(train(dense[[2, 0]]))


def test_sparse_is_made_canonical_in_a_copy():
    matrix = sparse.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    table = train(matrix)
    assert (table.matrix.indices.tolist(), table.matrix.data.tolist()) == ([0, 1], [2, 4])
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([1, 0, 1], [1, 2, 3])


@pytest.mark.parametrize(
    ("array", "at", "value"), [("indices", 0, 9), ("indices", 0, -1), ("indptr", 1, 9), ("indptr", 3, 0)]
)
def test_sparse_indices_are_checked(array, at, value):
    matrix = sparse.csr_array(np.eye(3))
    getattr(matrix, array)[at] = value
    with pytest.raises(InputError, match="malformed"):
        train(matrix)


def test_schema_survives_json():
    schema = train(pd.DataFrame(CELLS).assign(code=["01", "02", "03"], day="31/01/2024", empty=np.nan)).schema
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


GOOD = {"name": "a", "kind": "number"}


@pytest.mark.parametrize(
    "obj",
    [
        None,
        [],
        {"columns": [GOOD]},
        {"columns": [GOOD], "named": 1},
        {"columns": [GOOD], "named": True, "array_width": "2"},
        *({"columns": columns, "named": True} for columns in ([], "a", [GOOD, GOOD], [{"name": "a"}])),
        *({"columns": [GOOD | {key: [1]}], "named": True} for key in ("name", "kind", "decimal", "digits", "other")),
    ],
)
def test_a_malformed_schema_is_refused(obj):
    with pytest.raises(ValueError, match="malformed schema"):
        Schema.from_json(obj)


def test_the_description_is_short():
    assert describe_columns(train(ARROW).schema).splitlines()[1:] == [
        "1 category column: '名前'",
        "1 date column: 'when'",
    ]
    assert describe_columns(train(np.ones((2, 5000))).schema).endswith("'x7' and 4,992 more")


def test_arrays_need_no_heavy_import():
    script = """
import sys, numpy as np
from hgb.io.read_table import read_features, read_training
table, _ = read_training(np.eye(2), ["a", "b"], sample_weight=[1, 2], group=[1, 1], categorical=[0])
read_features([[1, 2]], table.schema)
print({"pandas", "pyarrow", "scipy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
