import _thread
import os
import pickle
import runpy
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost
from sklearn import metrics, model_selection

import hgb
from hgb.model_selection import quick_preset
from hgb.training.validation.time_order import periods
from tests.reference import mixed_frame

pytestmark = pytest.mark.filterwarnings("error:Column|Training|Rows|Copies")
FAST = {"n_estimators": 15}


def numbers(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=rows)


@pytest.fixture(params=["quick plan", "trial runs"])
def plan(request, monkeypatch):
    monkeypatch.setattr(quick_preset, "SMALL_ROWS", 0 if request.param == "quick plan" else 10**9)


def test_each_fold_is_a_fit_on_its_rows_scored_as_sklearn_does():
    X, y = numbers()
    X, y, weight = X.round(), np.where(y > 0, "b", "a"), np.random.default_rng(0).integers(1, 4, len(y))
    params = {"preset": "plain", "class_weight": "balanced", **FAST}
    splitter = model_selection.KFold(3, shuffle=True, random_state=1)
    run = hgb.cv(X, y, folds=splitter, sample_weight=weight, test=X[:50], metric=["auc", "log_loss"], **params)
    raw = []
    for (train, held), score in zip(splitter.split(X), run.fold_scores, strict=True):
        alone = hgb.Booster(**params).fit(X[train], y[train], sample_weight=weight[train])
        assert run.oof[held] == pytest.approx(alone.predict_proba(X[held])[:, 1])
        assert score == pytest.approx(metrics.roc_auc_score(y[held], run.oof[held], sample_weight=weight[held]))
        raw.append(alone.decision_function(X[:50]))
    assert run.test_predictions == pytest.approx(1 / (1 + np.exp(-np.mean(raw, axis=0))))
    assert (run.score, run.std) == pytest.approx((run.fold_scores.mean(), run.fold_scores.std(ddof=1)))
    assert list(run.scores) == ["auc", "log_loss"] and str(run).startswith(f"auc {run.score:.5g} ±")


def noise(seed, rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.normal(size=rows)})
    return frame.assign(code=[f"c{code}" for code in rng.integers(0, 150, rows)]), rng.integers(0, 2, rows)


def test_noise_scores_a_half(monkeypatch):
    monkeypatch.setattr(quick_preset, "SMALL_ROWS", 0)
    for params in {}, {"early_stopping_rounds": 20}:
        brief = {"metric": "auc", "max_leaves": 6, "n_jobs": 1} | params
        scores = [hgb.cv(*noise(seed), **brief).score for seed in range(10)]
        assert np.mean(scores) == pytest.approx(0.5, abs=0.03)


def test_a_folds_targets_cannot_change_its_predictions(plan):
    (frame, y), halves = noise(0), np.arange(400) % 2
    changed = np.where(halves == 0, frame.x > 1, y)
    first, second = (hgb.cv(frame, own, folds=halves, class_weight="balanced").oof for own in (y, changed))
    assert (first == second)[halves == 0].all() and (first != second)[halves == 1].any()


def test_threads_do_not_change_the_run(plan):
    first, *others = (hgb.cv(*numbers(200), folds=3, n_jobs=threads).oof for threads in (1, 2, 7))
    assert all((first == other).all() for other in others)


def test_the_ensemble_is_one_booster(tmp_path, monkeypatch):
    monkeypatch.setattr(quick_preset, "SMALL_ROWS", 0)
    frame, y = mixed_frame()
    frame["code"] = [f"c{int(value * 20)}" for value in y + np.random.default_rng(0).normal(size=len(y))]
    run = hgb.cv(frame, y > 1, test=frame.iloc[:40, ::-1], folds=3)
    run.model.save(tmp_path / "m.hgb")
    model, rows = hgb.load(tmp_path / "m.hgb"), frame[:40]
    assert (model.predict_proba(rows)[:, 1] == run.test_predictions).all()
    raw = model.decision_function(rows)
    assert model.shap_values(rows).sum(axis=1) + model.expected_value_ == pytest.approx(raw)
    assert list(model.staged_decision_function(rows))[-1] == pytest.approx(raw)
    model.export(tmp_path / "m.json", "xgboost", transformed=True)
    exported = xgboost.Booster(model_file=tmp_path / "m.json")
    assert exported.inplace_predict(model.transform(rows), predict_type="margin") == pytest.approx(raw, abs=1e-4)
    assert list(model.history_) == ["fold_0", "fold_1", "fold_2"] and "fold_2" in str(model.summary())
    assert run.importances.sum() == pytest.approx(1) and run.importances.is_monotonic_decreasing
    assert hgb.Booster(n_estimators=2).fit(frame, y > 1, init_model=model).best_iteration_ == model.best_iteration_ + 2
    assert (pickle.loads(pickle.dumps(run)).model.decision_function(rows) == raw).all()


def test_every_kind_of_data_gives_the_same_run(tmp_path):
    X, y = numbers()
    X = np.where(X > 0.9, X, 0)
    frame = pd.DataFrame(X, columns=["price [€]", "名前", "c", "d"]).assign(y=y)
    frame.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    expected = hgb.cv(X, y, **FAST).oof
    assert (hgb.cv(scipy.sparse.csr_array(X), y, **FAST).oof == expected).all()
    assert (hgb.cv(hgb.Dataset(X, y), **FAST).oof == expected).all()
    for data in frame, tmp_path / "t.csv", pl.from_pandas(frame), pl.from_pandas(frame).to_arrow():
        assert (hgb.cv(data, target="y", **FAST).oof == expected).all()


def test_streamed_files_and_dask_frames_give_the_same_run(tmp_path, monkeypatch):
    frame, y = mixed_frame()
    frame, path = frame.assign(y=y, w=np.arange(600) % 3, id=np.arange(600)), tmp_path / "t.parquet"
    frame.to_parquet(path)
    task = {"target": "y", "id": "id", "sample_weight": "w", **FAST}
    expected = hgb.cv(path, test=path, **task)
    monkeypatch.setattr("hgb.dataset.labelled_table.STREAMED_BYTES", 0)
    for data in path, pytest.importorskip("dask.dataframe").read_parquet(path):
        run = hgb.cv(data, test=data, **task)
        assert (run.oof == expected.oof).all() and (run.test_predictions == expected.test_predictions).all()


def squared(y, scores):
    return scores - y, 1.0


@pytest.mark.parametrize(
    ("target", "params", "shape"),
    [
        (lambda y: y, {}, ()),
        (lambda y: y, {"objective": squared, "metric": "rmse"}, ()),
        (lambda y: np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])], {"metric": "f1"}, (3,)),
        (lambda y: np.column_stack([y, -y]), {}, (2,)),
        (lambda y: np.column_stack([y > 0, y > 1]), {"metric": "f1"}, (2,)),
        (lambda y: y, {"objective": "quantile", "quantiles": [0.1, 0.9]}, (2,)),
        (lambda y: np.digitize(y, [0, 1]), {"objective": "lambdarank", "group": np.arange(400) % 40}, ()),
        (lambda y: np.column_stack([np.exp(-y), np.arange(400) % 3 > 0]), {"objective": "cox"}, ()),
        (lambda y: np.exp(y / 2).round(), {"objective": "poisson", "offset": np.linspace(0, 0.1, 400)}, ()),
    ],
)
def test_objectives_learn(target, params, shape, monkeypatch):
    monkeypatch.setattr(quick_preset, "SMALL_ROWS", 0)
    X, y = numbers()
    offset = params.get("offset")
    run = hgb.cv(X, target(y), folds=3, test=X, test_offset=offset, max_leaves=6, **params)
    blind = hgb.cv(numbers(seed=1)[0], target(y), folds=run.folds, max_leaves=6, **params)
    assert run.oof.shape == (400, *shape) and np.isfinite(run.oof).all()
    assert (run.score > blind.score) == (run.metric in ("f1", "ndcg", "ndcg@10", "concordance"))
    predict = run.model.predict_proba if run.metric == "f1" else run.model.predict
    assert (predict(X, offset=offset) == run.test_predictions).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_of_one_row(classes, plan):
    X, y = numbers(200)
    labels = np.where(np.arange(200) == 7, "rare", np.where((y > 0) & (classes == 3), "b", "a"))
    run = hgb.cv(X, labels, folds=3)
    rare = run.oof[7] if classes == 2 else run.oof[7, 2]
    assert run.model.classes_[-1] == "rare" and 1e-5 < rare < 0.01
    if classes == 2:
        with pytest.warns(UserWarning, match="auc cannot measure 2 of the 3 folds"):
            run = hgb.cv(X, labels, folds=3, metric="auc")
        assert run.score == np.nanmax(run.fold_scores)


def test_rows_of_weight_0_are_as_if_dropped_but_predicted():
    X, y = numbers()
    weight = (np.arange(400) % 4 > 0) * 1.0
    X[weight == 0] *= 1e9
    labels = np.where(weight == 0, "junk", np.where(y > 0, "b", "a"))
    run, dropped = hgb.cv(X, labels, sample_weight=weight, **FAST), hgb.cv(X[weight > 0], labels[weight > 0], **FAST)
    assert (run.oof[weight > 0] == dropped.oof).all() and np.isfinite(run.oof).all()
    assert run.score == pytest.approx(dropped.score)


def test_folds_are_stratified_repeated_and_grouped():
    X, y = numbers()
    run = hgb.cv(X, y > 2, repeats=2, **FAST)
    counts = [np.count_nonzero(y[fold.held_out] > 2) for fold in run.folds]
    assert len(counts) == 10 and np.ptp(counts) <= 1 and {len(fold.held_out) for fold in run.folds} == {80}
    halves = [hgb.cv(X, y > 2, folds=own, **FAST).oof for own in (run.folds[:5], run.folds[5:])]
    assert run.oof == pytest.approx(np.mean(halves, axis=0)) and (halves[0] != halves[1]).any()
    group = np.random.default_rng(0).geometric(0.1, 400)
    grouped = hgb.cv(X, y > 0, group=group, **FAST)
    assert not any(set(group[train]) & set(group[held]) for train, held in grouped.folds)
    with pytest.warns(UserWarning, match="Rows of one group are on both sides"):
        hgb.cv(X, y > 0, group=group, folds=run.folds[:2], **FAST)


def test_copied_rows_do_not_inflate_the_score():
    frame, y = noise(0)
    assert hgb.cv(pd.concat([frame] * 3), np.tile(y, 3), metric="auc", n_estimators=50).score < 0.58


def test_folds_in_time_order_and_from_a_column(tmp_path):
    frame, y = mixed_frame()
    frame = frame.assign(y=y, day=frame.when.dt.floor("30D"), part=np.arange(600) % 3 - 1)
    frame.to_csv(tmp_path / "t.csv", index=False)
    run = hgb.cv(tmp_path / "t.csv", target="y", time="day", ignore="day", folds=3, preset="plain", **FAST)
    assert all(frame.day[train].max() < frame.day[held].min() for train, held in run.folds)
    assert (np.flatnonzero(np.isnan(run.oof)) == run.folds[0].train).all()
    whole = hgb.Booster(preset="plain", **FAST).fit(tmp_path / "t.csv", target="y", ignore="day")
    assert (run.model.predict(frame) == whole.predict(frame)).all()
    own = hgb.cv(tmp_path / "t.csv", target="y", folds="part", **FAST)
    assert (np.isnan(own.oof) == (frame.part < 0)).all() and "part" not in own.importances


@pytest.mark.parametrize("seed", range(10))
def test_no_span_of_time_is_empty(seed):
    times = np.random.default_rng(seed).zipf(1.8, 60) * (-1) ** seed
    spans = periods(times, 5)
    assert set(spans) == set(range(5)) and (np.diff(spans[times.argsort()]) >= 0).all()


def test_ids_and_leaks_are_pointed_out():
    frame, y = noise(0)
    frame = frame.assign(n=np.arange(400), name=[f"n{row}" for row in range(400)], after=y + frame.x / 10)
    with pytest.warns(UserWarning) as caught:
        run = hgb.cv(frame, y, **FAST)
    assert [notice.split()[1:3] for notice in run.notices] == [
        ["'n'", "looks"], ["'name'", "looks"], ["'after'", "predicts"]
    ]  # fmt: skip
    assert len(caught) == 3 and not hgb.cv(frame, y, id=["n", "name"], ignore="after", **FAST).notices
    with pytest.warns(UserWarning, match="'x' predicts"):
        hgb.cv(frame[["x", "z"]], np.exp(3 * frame.x), **FAST)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_time_limit_and_ctrl_c_keep_what_there_is(threads, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    (X, y), endless = numbers(), {"n_estimators": 10**6, "max_leaves": 2, "n_jobs": threads}
    hgb.cv(X, y, **FAST)
    run = hgb.cv(X, y, time_limit=0.2, **endless)
    assert run.stopped_by == "time_limit" and np.isfinite(run.oof).all()
    threading.Timer(0.4, _thread.interrupt_main).start()
    began = time.monotonic()
    with pytest.warns(UserWarning, match=f"interrupted; the run has {threads} of 5 folds"):
        run = hgb.cv(X, y, time_limit=20, **endless)
    assert time.monotonic() - began < 10 and np.isfinite(run.model.predict(X)).all()
    assert not any(thread.name.startswith("hgb") for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "folds must be a whole number from 2"),
        ({"folds": 401}, "more than the 400 rows"),
        ({"folds": [0, 1]}, "400 rows, but `folds` has 2"),
        ({"folds": np.zeros(400)}, "Fold 0 has no rows to train on"),
        ({"folds": [([0, 1], [1, 2])]}, "trains on 1 of its held-out rows"),
        ({"folds": [([0, 1], [400])]}, "positions from 0 to 399"),
        ({"folds": np.arange(400) % 2, "repeats": 2}, "`repeats` cannot take effect"),
        ({"group": np.arange(400) % 3}, "more than the 3 groups"),
        ({"time": np.arange(400) % 3}, "needs 6 distinct values"),
        ({"time": np.where(np.arange(400) == 5, np.nan, 1)}, "`time` is missing in 1 of 400 rows; the first is row 5"),
        ({"time": ["a", "b"] * 200}, "must hold dates or numbers"),
        ({"id": "Size"}, "no column 'Size'.*Did you mean 'size'"),
        ({"test": pd.DataFrame({"size": [1]})}, "no column 'town'"),
        ({"offset": np.zeros(400), "test": mixed_frame()[0]}, "needs one too"),
        ({"sample_submission": "s.csv"}, "without `test`"),
        ({"num_leaves": 3}, "Did you mean 'max_leaves'"),
        ({"checkpoint": os.devnull}, "cannot take effect"),
        ({"class_weight": "balanced"}, "no classes"),
        ({"metric": "f1"}, "cannot measure"),
        ({"objective": squared}, "Pass `metric`"),
        ({"validation_fraction": 0.2}, "cannot take effect"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(hgb.InputError, match=message):
        hgb.cv(*mixed_frame(rows=400), **FAST, **arguments)


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "kaggle.py"))
    submitted, flights = pd.read_csv("submission.csv"), example["flights"]
    assert list(submitted) == ["id", "late"] and example["run"].score > 0.72
    assert metrics.roc_auc_score(flights.late[submitted.id], submitted.late) > example["run"].score - 0.02
