"""Lists of one length are read as numbers, and lists of strings as text, from every source that can hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hgb

VECTORS = np.random.default_rng(0).normal(size=(300, 3)).round(3)
Y = VECTORS[:, 1] * 2
FRAME = pd.DataFrame({"vector": [None, *VECTORS[1:].tolist()], "tags": [["a", "b"], ["c"], []] * 100})
FLAT = pd.DataFrame(VECTORS).add_prefix("vector[").add_suffix("]").assign(tags=["a, b", "c", None] * 100)
FLAT.iloc[0, :3] = np.nan


def saved(path, write):
    write(path)
    return path


SOURCES = {
    "lists": lambda _: FRAME,
    "arrays": lambda _: FRAME.assign(vector=FRAME["vector"].map(np.array, na_action="ignore")),
    "polars": lambda _: pl.from_pandas(FRAME).cast({"vector": pl.Array(pl.Float64, 3)}),
    "parquet": lambda folder: saved(folder / "rows.parquet", FRAME.to_parquet),
    "json": lambda folder: saved(folder / "rows.jsonl", lambda to: FRAME.to_json(to, orient="records", lines=True)),
}


def fit(data, **roles):
    return hgb.Booster(preset="plain", n_estimators=10).fit(data, Y, **roles)


@pytest.mark.parametrize("source", SOURCES)
def test_lists_read_like_their_flat_columns(source, tmp_path):
    data, expected = SOURCES[source](tmp_path), fit(FLAT).predict(FLAT)
    model = fit(data)
    assert list(model.feature_names_in_) == list(FLAT)
    np.testing.assert_array_equal(model.predict(data), expected)
    assert list(fit(data, ignore="vector").feature_names_in_) == ["tags"]


def test_single_rows():
    model = fit(FRAME[["vector"]])
    for row in 0, 1:
        expected = model.predict(FLAT[row : row + 1])
        assert model.predict(FRAME[row : row + 1]) == model.predict({"vector": FRAME["vector"][row]}) == expected


def test_a_few_rows_of_tags():
    model = hgb.Booster(preset="plain", n_estimators=10).fit(FRAME[["tags"]], np.arange(300) % 3 / 2)
    np.testing.assert_array_equal([model.predict(FRAME[at : at + 1])[0] for at in range(3)], model.predict(FRAME)[:3])


@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_another_length_is_refused(frame, length):
    with pytest.raises(hgb.InputError, match="'vector' holds lists"):
        fit(FRAME[["vector"]]).predict(frame({"vector": [[1.0] * length] * 2}))


def test_lists_of_several_lengths_are_refused_unless_ignored():
    ragged = FLAT.assign(ragged=[[1], [1, 2], [3]] * 100)
    with pytest.raises(hgb.InputError, match="'ragged' holds lists of numbers that differ in length"):
        fit(ragged)
    assert fit(ragged, ignore="ragged").n_features_in_ == 4
