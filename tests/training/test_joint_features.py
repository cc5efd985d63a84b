"""Projections, neighbours and kernel scores: they help, leak nothing, and stay inside the model."""

import pickle

import numpy as np
import pandas as pd
import pytest

import hgb
from tests.reference import plain

KINDS = ["projections", "neighbours", "kernel_scores"]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(900, 6)), columns=list("abcdef")).assign(town=RNG.choice(list("pqr"), 900))
SLANT = (X["a"] + X["b"] - X["c"] + X["d"] + (X["town"] == "p")).to_numpy()
X.loc[::50, "e"] = np.nan
COLUMNS = {"a": 1, "b": 1, "c": 1, "d": 1, "town": 1, "e": 0.001}
TRAIN, TEST = slice(300), slice(300, None)


def fitted(kind, y=SLANT, rows=TRAIN, columns=COLUMNS, fit=None, **params):
    return plain(**{"n_estimators": 40, "max_leaves": 8, kind: columns} | params).fit(X[rows], y[rows], **fit or {})


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return fitted(request.param)


def test_they_learn_a_slant_better_than_a_staircase_does(model):
    errors = [np.std(one.predict(X[TEST]) - SLANT[TEST]) for one in (model, fitted("projections", columns=None))]
    assert errors[0] < 0.7 * errors[1]


def test_a_row_is_predicted_alike_alone_and_by_the_saved_model(model):
    rows = X[TEST][:40].assign(town=["new", None] * 20, a=[np.inf, 1e300, np.nan, 0.5] * 10)
    saved = pickle.loads(pickle.dumps(model))
    alone = [saved.predict(rows[at : at + 1])[0] for at in range(40)]
    np.testing.assert_array_equal(alone, model.predict(rows))
    assert np.isfinite(alone).all() and saved.params_ == model.params_


def test_shap_adds_up_and_follows_the_true_effects(model):
    rows = X[TEST][:150]
    values = model.shap_values(rows)
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(rows), atol=1e-9)
    for at, sign in enumerate([1, 1, -1, 1]):
        assert np.corrcoef(values[:, at], sign * rows.iloc[:, at])[0, 1] > 0.7
    assert abs(values[:, 4]).mean() < 0.15 * abs(values[:, 0]).mean()
    np.testing.assert_allclose(model.shap_interaction_values(rows[:5]).sum(axis=2), values[:5], atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_held_out_targets_are_not_seen(kind):
    noise = RNG.normal(size=900)
    model = fitted(kind, noise, early_stopping_rounds=40, validation_fraction=0.5)
    assert min(model.history_["validation"]["rmse"]) > 0.85


@pytest.mark.parametrize("kind", KINDS[1:])
def test_no_row_sees_its_own_target_or_those_of_its_group(kind):
    """The rows of a group are near copies with one random target. If they saw it, one split would tell it."""
    group = np.arange(900) // 3
    near = X.iloc[3 * group].assign(a=lambda own: own["a"] + RNG.normal(size=900) / 1000)
    y = RNG.choice([-1.0, 1.0], 300)[group]
    booster = plain("squared_error", n_estimators=2, learning_rate=1, max_leaves=2, metric="rmse", **{kind: COLUMNS})
    assert booster.fit(near, y, group=group).history_["training"]["rmse"][-1] > 0.85


@pytest.mark.parametrize("vector_leaves", [False, True])
def test_classes_start_from_their_kernel_scores(vector_leaves):
    classes = np.array(["low", "middle", "high"])[np.digitize(SLANT, [-1, 1])]
    model = fitted("kernel_scores", classes, n_estimators=3, vector_leaves=vector_leaves)
    assert model.evaluate(X[TEST], classes[TEST])["log_loss"] < 0.45  # a constant has 1.08


def test_threads_do_not_change_the_model():
    joint = dict.fromkeys(KINDS, COLUMNS)
    one, three = (fitted("projections", n_jobs=threads, n_estimators=5, **joint) for threads in (1, 3))
    np.testing.assert_array_equal(one.predict(X), three.predict(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": {"a": 1}}, "projections joins columns"),
        ({"interaction_constraints": [["a", "b"]]}, "projections joins columns"),
        ({"projections": ["a", "z"]}, "'z'"),
        ({"projections": {"a": 0}}, "projections must be"),
    ],
)
def test_what_cannot_work_is_refused(params, message):
    with pytest.raises(hgb.InputError, match=message):
        fitted("projections", **params)


def test_rows_that_tie_do_not_give_their_own_targets_away():
    cells, noise = RNG.integers(8, size=(3000, 2)), RNG.choice([-1.0, 1.0], 3000)
    model = plain("squared_error", neighbours=[0, 1], metric="rmse").fit(cells, noise)
    assert model.history_["training"]["rmse"][-1] > 0.85


def test_positions_count_a_column_that_only_numbers_the_rows():
    frame = X.assign(y=SLANT).rename_axis("id").reset_index()
    with pytest.warns(UserWarning, match="'id'"):
        model = plain(n_estimators=3, projections=[1, 2]).fit(frame, target="y")
    joint = [own for own in model.model_.features if own.kind == "projection"]
    assert {model.feature_names_in_[column] for own in joint for column in own.inputs} == {"a", "b"}
