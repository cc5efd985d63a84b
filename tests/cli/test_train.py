import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hgb
from hgb.params import PARAMETERS

TRAIN = "train train.csv --target late --ignore id,y -o model.hgb --preset plain"


def test_the_readme_commands(run):
    example = str(Path(__file__).parents[2] / "examples" / "flights.csv.gz")
    report = run("train --target late -o late.hgb", example).err
    assert "7 category columns: 'carrier'" in report
    assert "Saved late.hgb" in report
    run("predict late.hgb -o predictions.csv --proba", example)
    assert roc_auc_score(pd.read_csv(example).late, pd.read_csv("predictions.csv").late_1) > 0.75


def test_every_parameter_has_an_option(run):
    options = run("train --help").out.split()
    assert not [name for name in PARAMETERS if f"--{name.replace('_', '-')}" not in options]


def test_options_train_the_same_model_as_parameters(run):
    printed = run(
        f"{TRAIN} --n-estimators 7 --learning-rate 3e-1 --max-leaves none --max-depth 3 --metric auc,log_loss "
        '--class-weight {"yes":2} --monotone-constraints {"size":1} --categorical serial --eval-set train.csv '
        "--random-state 9007199254740993 --subsample 0.5 --verbose 0"
    )
    params = {"n_estimators": 7, "learning_rate": 0.3, "max_leaves": None, "max_depth": 3, "subsample": 0.5}
    params |= {"class_weight": {"yes": 2}, "monotone_constraints": {"size": 1}, "random_state": 2**53 + 1}
    expected = hgb.Booster(preset="plain", **params)
    expected.fit("train.csv", target="late", ignore=["id", "y"], categorical=["serial"])
    model = hgb.load("model.hgb")
    np.testing.assert_array_equal(model.predict_proba("train.csv"), expected.predict_proba("train.csv"))
    assert list(model.history_["eval_0"]) == ["auc", "log_loss"]
    assert "Saved" not in printed.err


def test_weights_offsets_and_a_name_with_a_comma(run):
    frame = pd.read_csv("train.csv").assign(w=np.arange(600) % 3, start=0.5).rename(columns={"id": "id, row"})
    frame.to_csv("more.csv", index=False)
    run("train more.csv -o m --preset plain --target y --sample-weight w --offset start --ignore", "id, row")
    roles = {"target": "y", "sample_weight": "w", "offset": "start", "ignore": ["id, row"]}
    expected = hgb.Booster(preset="plain").fit("more.csv", **roles).predict("more.csv")
    np.testing.assert_array_equal(np.array(run("predict m more.csv").out.split()[1:], float), expected)


def test_the_summary_measures_the_round_that_was_kept(run):
    pd.read_csv("train.csv").assign(size=0.5, w=np.arange(600) % 3 + 1).to_csv("test.csv", index=False)
    pd.read_csv("train.csv").assign(w=2).to_csv("train.csv", index=False)
    report = run(f"{TRAIN} --eval-set test.csv --early-stopping-rounds 3 --sample-weight w").err
    curve = hgb.load("model.hgb").history_["eval_0"]["log_loss"]
    assert min(curve) < curve[-1]
    assert f"test.csv: log_loss {min(curve):.6g}" in report


def test_a_model_can_be_resumed_in_place(run):
    run(f"{TRAIN} --n-estimators 3")
    run(f"{TRAIN} --n-estimators 4 --init-model model.hgb")
    assert hgb.load("model.hgb").best_iteration_ == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target lat", "'lat'"),
        ("--learning-rate fast", "learning_rate must be a number above 0; got 'fast'"),
        ("--learning-rate null", "learning_rate must be"),
        ("--class-weight {yes:2}", "class_weight must be"),
        ("--num-leaves 8", "Did you mean --max-leaves?"),
        ("--learning_rate=1", "Did you mean --learning-rate?"),
        ("--eval-set absent.csv", "no file absent.csv"),
        ("--init-model train.csv", "not an hgb model"),
        ("--init-model absent.hgb", "absent.hgb: No such file"),
        ("-o absent/model.hgb --n-estimators 10000000", "absent/model.hgb: No such file"),
        ("-o . --n-estimators 10000000", "Is a directory"),
        ("-o ./train.csv", "also an input"),
        ("--checkpoint train.csv", "also an input"),
    ],
)
def test_mistakes_exit_with_2_and_write_nothing(run, options, message):
    before = Path("train.csv").read_bytes()
    assert message in run(f"{TRAIN} {options}", status=2).err
    assert (os.listdir(), Path("train.csv").read_bytes()) == (["train.csv"], before)


def test_advice_is_given_as_options(run):
    Path("few.csv").write_text("x,y\n1,1\n2,2\n3,3\n")
    assert "--objective 'log_loss'" in run("train few.csv --target y -o m", status=2).err
    Path("days.csv").write_text("x,y\n01/02/2024,a\n02/03/2024,b\n")
    assert "--dayfirst or --no-dayfirst" in run("train days.csv --target y -o m", status=2).err
    run("train days.csv --target y -o m --no-dayfirst")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_saves_the_rounds_so_far(run):
    command = [sys.executable, "-m", "hgb", *TRAIN.split(), "--n-estimators", "10000000", "--checkpoint", "begun"]

    def hear_ctrl_c():  # a shell's background jobs inherit a deaf ear
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c) as process:
        try:
            while not os.path.exists("begun") and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            report = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in report, "(interrupted)" in report) == (130, False, True)
    assert hgb.load("model.hgb").best_iteration_ > 0


def test_version(run):
    assert run("--version").out == f"hgb {hgb.__version__}\n"
