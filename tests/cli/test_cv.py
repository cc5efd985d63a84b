import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import hgb

CV = "cv train.csv --target late --id id --ignore y --n-estimators 10"


def test_cv_writes_what_python_gives(run):
    printed = run(f"{CV} --metric auc --test train.csv --submission s.csv --oof oof.csv -o m.hgb --folds 3")
    task = {"target": "late", "id": "id", "ignore": "y", "test": "train.csv", "metric": "auc", "folds": 3}
    expected = hgb.cv("train.csv", n_estimators=10, **task)
    assert printed.out.startswith(str(expected)) and "Saved s.csv" in printed.err
    for path, values in ("s.csv", expected.test_predictions), ("oof.csv", expected.oof):
        written = pd.read_csv(path, dtype={"id": str})
        assert written.id[7] == "000007" and written.late.to_numpy() == pytest.approx(values)
    assert json.loads(run("evaluate m.hgb train.csv --json").out)["auc"] > expected.score
    assert "size" in run("explain m.hgb train.csv").out


def test_cv_follows_a_sample_and_points_out_a_leak(run):
    pd.DataFrame({"ID": [f"{row:06}" for row in range(600)][::-1], "answer": "no"}).to_csv("sample.csv", index=False)
    line = "cv train.csv --target late --id id --n-estimators 10 --time when --json"
    printed = run(f"{line} --test train.csv --sample-submission sample.csv --submission s.csv")
    assert "'y' predicts the target" in printed.err and len(json.loads(printed.out)["fold_scores"]) == 5
    assert Path("s.csv").read_text().splitlines()[:2] in (["ID,answer", f"000599,{word}"] for word in ("no", "yes"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--submission s.csv", "--submission cannot take effect without --test"),
        ("--labels", "--labels cannot take effect"),
        ("--test train.csv --submission train.csv", "would be overwritten"),
        ("--oof out -o out", "two outputs"),
        ("--folds nothing", "no column 'nothing'"),
    ],
)
def test_cv_refuses(run, options, message):
    assert message in run(f"{CV} {options}", status=2).err


def test_tune_prints_options_that_train_takes(run):
    options = run("tune train.csv --target y --ignore id,late --n-trials 6 --folds 2 --n-estimators 5").out
    run("train train.csv --target y --ignore id,late -o m.hgb", *shlex.split(options))
    assert "--learning-rate" in options and hgb.load("m.hgb").best_iteration_ == 5
