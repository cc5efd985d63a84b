"""Parquet and Feather files, with every type that their writers use."""

import datetime
import subprocess
import sys
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from hgb.errors import InputError
from hgb.io.read_table import read_table, read_training

IDS = [uuid.UUID(int=2**127 + i) for i in (200, 201)]


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1)


WRITERS = [parquet.write_table, feather.write_feather, write_stream]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1_000_000_001, 2 * 10**9], pa.time64("ns")), [1.000000001, 2]),
        (pa.array([b"\xfe", b"\xff", b"\t1", b"\n1", b"ok"]), ["0xfe", "0xff", "0x0931", "0x0a31", "ok"]),
        (pa.array([i.bytes for i in IDS], getattr(pa, "uuid", lambda: pa.binary(16))()), list(map(str, IDS))),
        (pa.array(pd.period_range("2020-01", periods=2, freq="M").array), list(pd.to_datetime(["2020-01", "2020-02"]))),
        (pa.array(pd.interval_range(0, 2).array), ["(0, 1]", "(1, 2]"]),
        (pa.array([2**60 + 1, 3]), [2**60 + 1, 3]),
        (pa.array(["b", "a"]).dictionary_encode(), ["b", "a"]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_arrow_types_read_as_in_pandas(tmp_path, write, array, expected):
    table, path = pa.table({"a": array}), str(tmp_path / "t")
    write(table, path)
    assert read_table(path)["a"].tolist() == read_table(table)["a"].tolist() == expected
    if write is parquet.write_table and not pa.types.is_time(array.type):
        assert read_table(pd.read_parquet(path))["a"].tolist() == expected
    write(table[:0], path)
    assert read_table(path).shape == (0, 1)


def test_periods_are_dates_in_a_process_that_has_not_met_one(tmp_path):
    pd.DataFrame({"p": pd.period_range("2020-01", periods=2, freq="M")}).to_parquet(tmp_path / "t")
    script = "import sys; from hgb.io.read_table import read_table; print(read_table(sys.argv[1]).p[1].date())"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "t"], text=True).strip() == "2020-02-01"


def test_spark_times_reach_the_year_9999(tmp_path):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2000, 1, 1, 0, 0, 0, 7)]
    parquet.write_table(pa.table({"t": days}), tmp_path / "t", flavor="spark")
    assert read_table(tmp_path / "t")["t"].tolist() == days


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_what_polars_writes(tmp_path, method):
    text = pl.Series(["a", "a text that is too long to lie in its view"])
    frame = pl.DataFrame({"view": text, "bytes": text.cast(pl.Binary), "level": text.cast(pl.Categorical)})
    getattr(frame, method)(tmp_path / "t")
    assert read_table(tmp_path / "t").to_dict("list") == dict.fromkeys(frame.columns, text.to_list())
    getattr(pl.DataFrame({"a": pl.Series([1], dtype=pl.Int128)}), method)(tmp_path / "t")
    with pytest.raises(InputError, match="Cast its Int128"):
        read_table(tmp_path / "t")


@pytest.mark.parametrize("values", [[-(2**60) - 1, 3], [2**63 + 1, 3], [2**100, -1]])
def test_int128_in_a_frame(values):
    series = pl.Series("a", values, pl.Int128)
    table, targets = read_training(series.to_frame(), series)
    assert table.column(0).values.tolist() == targets.y.tolist() == values


def test_feather_keeps_an_order_and_leaves_out_unwanted_lists(tmp_path):
    size = pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True)
    pd.DataFrame({"tags": [[1], [2, 3]], "size": size, "y": [1, 2]}).to_feather(tmp_path / "t")
    assert read_training(tmp_path / "t", target="y", ignore="tags")[0].schema.columns[0].order == ("S", "M", "L")
    with pytest.raises(InputError, match="'tags' holds list"):
        read_table(tmp_path / "t")


@pytest.mark.parametrize("write", WRITERS)
def test_a_file_that_is_cut_short(tmp_path, write):
    path = tmp_path / "t"
    write(pa.table({"a": ["x" * 200]}), str(path))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(path)
