import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hgb
from tests.reference import plain


@pytest.fixture
def model(run):
    model = plain(n_estimators=5).fit("train.csv", target="late", ignore=["id", "y"])
    model.save("model.hgb")
    return model


def as_text(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def with_ids(ids):
    as_text("train.csv")[: len(ids)].assign(id=ids).to_csv("test.csv", index=False)


def test_labels_and_probabilities_are_the_librarys(run, model):
    assert run("predict model.hgb train.csv").out.split() == ["late", *model.predict("train.csv")]
    run("predict model.hgb train.csv train.csv -o out.csv --proba --rounds 2 --id id")
    written = as_text("out.csv")
    assert list(written) == ["id", "late_no", "late_yes"]
    assert written.id.tolist() == as_text("train.csv").id.tolist() * 2
    np.testing.assert_array_equal(written.iloc[600:, 1:].astype(float), model.predict_proba("train.csv", rounds=2))


@pytest.mark.parametrize("name", ["out.tsv", "out.csv.gz", "out.TSV.bz2", "out.csv.xz", "out.parquet"])
def test_the_name_gives_the_format(run, model, name):
    run(f"predict model.hgb train.csv --id id,late -o {name}")
    read = pd.read_parquet(name) if "parquet" in name else as_text(name, sep="\t" if "tsv" in name.lower() else ",")
    assert list(read) == ["id", "late", "predicted_late"]
    assert (read.id[7], read.predicted_late.tolist()) == ("000007", model.predict("train.csv").tolist())


@pytest.mark.parametrize(
    "ids",
    [["007", "1.50", "1e3", "", "12345678901234567890123"], ["NA", 'a,"b"', "a\nb", "名前", "-5", "-dQw4_w9", "@me"]],
)
def test_ids_stay_as_written(run, model, ids):
    with_ids(ids)
    assert "Warning" not in run("predict model.hgb test.csv --id id -o out.csv").err
    assert as_text("out.csv").id.tolist() == ids


def test_formulas_stay_text_unless_verbatim(run, model):
    ids = ["=1+1", "+SUM(A1)", "-2+3", "@SUM(A1)", "=A1"]
    with_ids([*ids, ""])
    assert "5 values" in run("predict model.hgb test.csv --id id -o out.csv").err
    assert as_text("out.csv").id.tolist() == [*(f"'{text}" for text in ids), ""]
    run("predict model.hgb test.csv --id id -o out.csv --verbatim")
    assert as_text("out.csv").id.tolist() == [*ids, ""]


def test_typed_ids_and_an_id_that_is_a_feature(run, model):
    frame = hgb.read_table("train.csv").assign(id=pd.array([None, *range(2**62, 2**62 + 599)], "Int64"))
    frame.to_parquet("test.parquet")
    for name in "test.parquet", "train.csv":
        run(f"predict model.hgb {name} --id id --id size --id town -o out.csv")
        written = as_text("out.csv")
        assert written.late.tolist() == model.predict(frame).tolist()
        assert written.town.tolist() == as_text("train.csv").town.tolist()
        assert written.id[:2].tolist() == (["000000", "000001"] if name == "train.csv" else ["", str(2**62)])


def test_several_outputs_and_boolean_labels(run):
    Path("two.csv").write_text("x,a,b,flag\n" + "1,0.5,2.5,True\n2,1.5,3.25,False\n" * 30)
    run("train two.csv --target a --target b --ignore flag --objective squared_error -o two.hgb --preset plain")
    run("predict two.hgb two.csv -o out.csv")
    assert pd.read_csv("out.csv").iloc[1].to_dict() == pytest.approx({"a": 1.5, "b": 3.25}, abs=0.01)
    run("train two.csv --target flag -o flag.hgb --preset plain")
    assert run("predict flag.hgb two.csv").out.split()[:3] == ["flag", "True", "False"]
    run("train two.csv --target a --objective quantile --quantiles 0.1,0.9 -o range.hgb --preset plain")
    assert run("predict range.hgb two.csv").out.split()[0] == "a_0.1,a_0.9"
    assert "no probabilities" in run("predict range.hgb two.csv --proba", status=2).err


def test_a_file_without_rows_gives_a_header(run, model):
    with_ids([])
    assert run("predict model.hgb test.csv --id id --proba").out == "id,late_no,late_yes\n"


def test_a_late_mistake_leaves_the_earlier_output(run, model):
    as_text("train.csv").assign(size=["1.5"] * 599 + ["abc"]).to_csv("bad.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert "line 601" in run("predict model.hgb train.csv bad.csv -o out.csv", status=2).err.lower()
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(os.listdir()) == ["bad.csv", "model.hgb", "out.csv", "train.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.hgb train.csv -o train.csv", "also an input"),
        ("model.hgb tr*.csv -o train.csv", "also an input"),
        ("model.hgb train.csv -o model.hgb", "also an input"),
        ("model.hgb train.csv -o out.xlsx", "does not write"),
        ("train.csv model.hgb", "not an hgb model"),
        ("model.hgb absent.csv", "no file absent.csv"),
        ("model.hgb train.csv --id key", "'key'"),
        ("model.hgb train.csv --rounds 6", "rounds must be"),
    ],
)
def test_mistakes_exit_with_2(run, model, arguments, message):
    printed = run(f"predict {arguments}", status=2)
    assert (message in printed.err, printed.out) == (True, "")
