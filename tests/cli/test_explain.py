import json

import numpy as np
import pandas as pd
import pytest

from hgb.cli import main
from tests.reference import mixed_frame, plain


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, y = mixed_frame()
    frame = frame.assign(id=[f"{row:05}" for row in range(len(y))], y=np.array(["a", "b", "c"])[np.digitize(y, [0, 2])])
    frame.to_csv("rows.csv", index=False)
    booster = plain(n_estimators=5).fit("rows.csv", target="y", ignore="id")
    booster.save("model.hgb")
    return booster


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        with pytest.raises(SystemExit) as end:
            main(line.split())
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed.err if status else printed.out

    return command


def test_evaluate(fitted, run):
    assert json.loads(run("evaluate model.hgb rows.csv --json")) == fitted.evaluate(
        "rows.csv", metric=["log_loss", "accuracy"]
    )
    name, value = run("evaluate model.hgb rows.csv --metric mcc").split()
    assert {name: float(value)} == pytest.approx(fitted.evaluate("rows.csv", metric="mcc"), rel=1e-5)
    assert "'label'" in run("evaluate model.hgb rows.csv --target label", 2)


def test_ranking(fitted, run):
    assert run("explain model.hgb").strip() == str(fitted.summary())
    assert run("explain model.hgb rows.csv --top 1").splitlines()[-1].startswith("size ")
    wanted = fitted.importance("permutation", "rows.csv", metric="accuracy").to_dict()
    assert json.loads(run("explain model.hgb rows.csv --kind permutation --metric accuracy --json")) == wanted


def test_written_values(fitted, run):
    run("explain model.hgb rows.csv -o values.csv --id id")
    written = pd.read_csv("values.csv", dtype={"id": str})
    assert written["id"][1] == "00001"
    np.testing.assert_allclose(written["shap_town_b"], fitted.shap_values("rows.csv")[:, 1, 1])
    np.testing.assert_allclose(written.filter(regex="_c$").sum(axis=1), fitted.decision_function("rows.csv")[:, 2])
    run("explain model.hgb rows.csv --dependence town,when -o means.csv")
    np.testing.assert_allclose(
        pd.read_csv("means.csv")["mean_a"], fitted.partial_dependence("rows.csv", ["town", "when"])["a"]
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("rows.csv -o rows.csv", "overwritten"),
        ("-o values.csv", "needs data"),
        ("rows.csv --id id", "--id"),
        ("rows.csv --metric auc", "--metric"),
        ("rows.csv -o values.csv --kind gain", "--kind"),
        ("--top 0", "--top"),
    ],
)
def test_options_that_cannot_work_are_named(fitted, run, options, named):
    assert named in run(f"explain model.hgb {options}", 2)
