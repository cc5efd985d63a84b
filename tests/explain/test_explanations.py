import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics

import hgb
from hgb import estimators
from tests.reference import mixed_frame, plain, table


@pytest.fixture(scope="module")
def mixed():
    frame, y = mixed_frame()
    frame = frame.assign(constant=1, y=y)
    return plain(n_estimators=20).fit(frame, target="y"), frame


def test_tree_importances_sum_the_splits(mixed):
    booster, _ = mixed
    splits = booster.trees_to_frame().groupby("feature")
    for kind, wanted in {"gain": splits.gain.sum(), "split": splits.size(), "cover": splits["count"].sum()}.items():
        assert list(booster.importance(kind).index) == list(booster.feature_names_in_)
        np.testing.assert_allclose(booster.importance(kind), wanted.reindex(booster.feature_names_in_, fill_value=0))


def test_shap_importance_is_the_mean_size(mixed):
    booster, frame = mixed
    np.testing.assert_allclose(booster.importance("shap", frame), np.abs(booster.shap_values(frame)).mean(axis=0))


def test_permutation_importance_is_the_loss_from_shuffling(mixed):
    booster, frame = mixed
    order = np.random.default_rng(0).permutation(len(frame))
    ours = booster.importance("permutation", frame, metric="r2", repeats=1)
    for name, value in ours.items():
        shuffled = frame.assign(**{name: frame[name].to_numpy()[order]})
        scores = [metrics.r2_score(frame.y, booster.predict(rows)) for rows in (frame, shuffled)]
        assert value == pytest.approx(scores[0] - scores[1], abs=1e-9)
    by_loss = booster.importance("permutation", (frame.drop(columns="y"), frame.y))
    assert by_loss.idxmax() == "size" and by_loss["constant"] == 0


def test_a_matrix_explains_alike_dense_or_sparse():
    x, y = table()
    x = np.column_stack([np.maximum(x, 0), np.zeros(len(y))])
    booster, sparse = plain(n_estimators=10).fit(x, y), scipy.sparse.csr_array(x)
    assert booster.importance("permutation", x, y).equals(booster.importance("permutation", sparse, y))
    assert booster.partial_dependence(x, 1).equals(booster.partial_dependence(sparse, "x1"))


def test_evaluate_agrees_with_scikit_learn():
    frame, y = mixed_frame()
    labels, weight = np.where(y > 1, "yes", "no"), np.arange(len(y)) % 3
    booster = plain(n_estimators=3).fit(frame, labels)
    chances = booster.predict_proba(frame)[:, 1]
    assert booster.evaluate(frame, labels, metric=["auc", "log_loss"], sample_weight=weight) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(labels, chances, sample_weight=weight),
            "log_loss": metrics.log_loss(labels, chances, sample_weight=weight),
        }
    )
    with pytest.raises(hgb.InputError, match="Pass `y`"):
        booster.evaluate(frame)


def test_forests_and_adaboost_are_measured_by_their_predictions():
    x, y = table()
    for labels in y > 0, np.digitize(y, [-1, 1]):
        forest = estimators.RandomForestClassifier(n_estimators=5, max_depth=4, random_state=0).fit(x, labels)
        wanted = {"log_loss": metrics.log_loss(labels, forest.predict_proba(x)), "accuracy": forest.score(x, labels)}
        assert forest.booster_.evaluate(x, labels, metric=list(wanted)) == pytest.approx(wanted)
        total = forest.booster_.shap_values(x).sum(axis=1) + forest.booster_.expected_value_
        np.testing.assert_allclose(total, forest.predict_proba(x), atol=1e-9)
    boosted = estimators.AdaBoostRegressor(n_estimators=5, random_state=0).fit(x, y)
    assert boosted.booster_.evaluate(x, y, metric="r2")["r2"] == pytest.approx(boosted.score(x, y))
    np.testing.assert_allclose(boosted.booster_.predict_interval(x, (x, y)).mean(axis=1), boosted.predict(x))
    assert list(boosted.booster_.partial_dependence(x, 0)) == ["prediction"]


def test_the_offsets_column_is_found_again():
    frame, y = mixed_frame()
    frame = frame.assign(y=y + np.arange(len(y)), start=np.arange(len(y)))
    booster = plain(n_estimators=10).fit(frame, target="y", offset="start")
    error = metrics.root_mean_squared_error(frame.y, booster.predict(frame))
    assert booster.evaluate(frame)["rmse"] == pytest.approx(error)
    assert booster.partial_dependence(frame, "size", grid=[0]).iloc[0, 0] == pytest.approx(frame.y.mean(), abs=1)
    with pytest.raises(hgb.InputError, match="start"):
        booster.evaluate(frame.drop(columns="start"))


@pytest.mark.parametrize(
    ("columns", "grid", "points"),
    [
        ("size", 7, 7),
        ("size", [-1, np.nan, 2], 3),
        ("town", 30, 11),
        ("town", 3, 3),
        ("town", ["town 3", "never seen"], 2),
        ("when", 4, 4),
        ("serial", 5, 5),
        (["town", "size"], (2, [0, 1, 2]), 6),
    ],
)
def test_partial_dependence_is_the_mean_prediction(mixed, columns, grid, points):
    booster, frame = mixed
    means = booster.partial_dependence(frame, columns, grid=grid).reset_index()
    assert len(means) == points
    for point in means.to_dict("records"):
        mean = point.pop("y")
        assert mean == pytest.approx(booster.predict(frame.assign(**point)).mean())


def test_partial_dependence_of_classes():
    x, y = table()
    for labels, names in (y > 0, ["True"]), (np.digitize(y, [-1, 1]), ["0", "1", "2"]):
        booster, fixed = plain("log_loss", n_estimators=5).fit(x, labels), np.column_stack([np.ones(len(x)), x[:, 1:]])
        means = booster.partial_dependence(x, 0, grid=[1])
        assert list(means) == names
        np.testing.assert_allclose(means.iloc[0], booster.predict_proba(fixed).mean(axis=0)[-len(names) :])
        raw = booster.partial_dependence(x, 0, grid=[1], raw=True)
        np.testing.assert_allclose(raw.iloc[0], booster.decision_function(fixed).mean(axis=0))


def noisier_with_size(seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, (rows, 1))
    return x, x[:, 0] * (1 + rng.normal(size=rows))


@pytest.mark.parametrize("params", [{}, {"objective": "quantile", "quantiles": [0.2, 0.8]}])
def test_intervals_cover_as_promised_even_with_few_calibration_rows(params):
    booster = plain(n_estimators=40, **params).fit(*noisier_with_size(0, 1000))
    covered = []
    for seed in range(1, 400):
        x, y = noisier_with_size(seed, 219)
        low, high = booster.predict_interval(x[19:], (x[:19], y[:19]), coverage=0.9).T
        covered.append(((low <= y[19:]) & (y[19:] <= high)).mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.012)  # one rank more or less would move it by 0.05
    widths = np.diff(booster.predict_interval(np.array([[0.2], [2.8]]), (x, y))).ravel()
    assert widths[1] > widths[0] + 1 if params else widths[1] == pytest.approx(widths[0])


def test_names_stay_text_in_the_summary():
    x, y = table(columns=2)
    frame = pd.DataFrame(x, columns=["<script>alert(1)</script>", "\x1b[2J名前"])
    summary = (
        plain(n_estimators=3).fit(frame, np.where(y > 0, "<b>", "no"), eval_set=(frame, ["no"] * len(y))).summary()
    )
    page, text = summary._repr_html_(), str(summary)
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page
    assert "\x1b" not in text and r"\x1b[2J名前" in text and "3 in 3 rounds" in text and "log_loss 0." in text


@pytest.mark.parametrize(
    ("use", "named"),
    [
        (lambda model, rows: model.importance("gian"), "Did you mean 'gain'"),
        (lambda model, rows: model.importance("gain", rows), "`data` cannot take effect"),
        (lambda model, rows: model.importance("shap"), "needs `data`"),
        (lambda model, rows: model.importance("shap", rows, repeats=2), "`repeats` cannot take effect"),
        (lambda model, rows: model.importance("permutation", rows, repeats=0), "repeats"),
        (lambda model, rows: model.importance("permutation", rows, metric=["mae", "r2"]), "one metric"),
        (lambda model, rows: model.evaluate(rows, sample_wieght="size"), "sample_weight"),
        (lambda model, rows: model.evaluate(rows, np.ones((len(rows), 2))), "1 output"),
        (lambda model, rows: model.partial_dependence(rows, "sise"), "Did you mean 'size'"),
        (lambda model, rows: model.partial_dependence(rows, ["size", "size"]), "two different"),
        (lambda model, rows: model.partial_dependence(rows, "size", grid=1), "grid"),
        (lambda model, rows: model.partial_dependence(rows, "size", grid=["big"]), "size"),
        (lambda model, rows: model.predict_interval(rows, rows, coverage=90), "coverage"),
        (lambda model, rows: model.predict_interval(rows, rows[:18], coverage=0.95), "at least 19"),
        (
            lambda model, rows: plain(n_estimators=1).fit(rows, rows.y > 0).predict_interval(rows, (rows, rows.y > 0)),
            "binary",
        ),
    ],
)
def test_bad_arguments_are_named(mixed, use, named):
    with pytest.raises(hgb.InputError, match=named):
        use(*mixed)
