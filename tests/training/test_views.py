"""Averaged models that differ in their parameters, and the presets that choose them."""

import numpy as np
import pytest
from scipy import sparse

import hgb
from hgb.model.model import average
from hgb.training.auto import planning
from hgb.training.auto.view_selection import Candidate, Candidates
from tests.reference import plain

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2500, 5))
Y = np.tanh(X @ [1, 1, -1, 1, 0]) + (X[:, 4] > 0.3) + RNG.normal(size=2500) / 5
STORING = {"kernel_score", "neighbour_mean"}


def error(model):
    return np.sqrt(np.mean((model.predict(X[500:]) - Y[500:]) ** 2))


@pytest.fixture(scope="module")
def models():
    return {
        preset: hgb.Booster(preset=preset).fit(X[:500], Y[:500]) for preset in ("plain", "fast", "balanced", "best")
    }


def test_views_are_the_average_of_the_models_that_they_describe():
    views = [{"max_leaves": 3}, {"number_pairs": [["x0", "+", "x1"]], "rate_factor": 2}]
    alone = [plain(max_leaves=3), plain(number_pairs=[["x0", "+", "x1"]], learning_rate=0.2)]
    expected = np.mean([one.fit(X[:500], Y[:500]).predict(X) for one in alone], axis=0)
    np.testing.assert_allclose(plain(views=views).fit(X[:500], Y[:500]).predict(X), expected, atol=1e-12)


def test_more_effort_gives_a_lower_loss(models):
    errors = {preset: error(model) for preset, model in models.items()}
    assert errors["fast"] < 0.9 * errors["plain"] and max(errors["best"], errors["balanced"]) < 0.8 * errors["plain"]


def test_only_the_best_preset_stores_training_rows(models):
    storing = [name for name, model in models.items() if STORING & {own.kind for own in model.model_.features}]
    assert storing == ["best"]


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_the_saved_parameters_train_the_same_model(models, preset, tmp_path):
    models[preset].save(tmp_path / "model.hgb")
    params = hgb.load(tmp_path / "model.hgb").params_
    assert params["views"]
    np.testing.assert_array_equal(hgb.Booster(**params).fit(X[:500], Y[:500]).predict(X), models[preset].predict(X))


def test_the_views_keep_to_constraints_and_to_what_the_user_set():
    given = {"monotone_constraints": {"x0": 1}, "interaction_constraints": [["x4"]], "colsample_bynode": 0.9}
    model = hgb.Booster(**given).fit(X[:500], (Y + np.sin(X[:, 1] + X[:, 2] - X[:, 3]))[:500])
    assert any(own.kind == "projection" for own in model.model_.features)
    assert not any("colsample_bynode" in view for view in model.params_["views"])
    assert (model.predict(X + np.eye(5)[0]) >= model.predict(X) - 1e-12).all()
    fifth = [model.predict(np.column_stack([X[:, :4], np.full(2500, value)])) for value in (-1, 1)]
    assert np.ptp(fifth[1] - fifth[0]) < 1e-9


def test_models_with_and_without_vector_leaves_can_be_averaged():
    """As the folds of `cv` may be, if the guard wins in some."""
    fitted = [
        plain("log_loss", n_estimators=3, vector_leaves=own).fit(X, np.digitize(Y, [0, 1])) for own in (False, True)
    ]
    averaged = hgb.Booster.from_model(average([one.model_ for one in fitted]))
    expected = np.mean([one.decision_function(X) for one in fitted], axis=0)
    np.testing.assert_allclose(averaged.decision_function(X), expected, atol=1e-12)


def test_selection_prefers_a_worse_model_whose_errors_differ():
    first, other = RNG.normal(size=(2, 1, 5000))
    tried = [
        Candidate({"vector_leaves": False}, 1, 1, scores) for scores in (first, 1.01 * first, 1.2 * other, other + 9)
    ]
    selection = Candidates(lambda scores: np.mean(scores**2), tried).select(tried[0], 2)
    assert selection.chosen[1] is tried[2] and selection.gain == pytest.approx(1 - 2.44 / 4, abs=0.03)


def test_training_stops_once_the_gain_is_less_than_min_improvement():
    params = {"n_estimators": 300, "early_stopping_rounds": 4, "min_improvement": 0.05, "max_leaves": 4}
    curve = np.array(plain(**params).fit(X, Y, eval_set=(X, Y)).history_["eval_0"]["rmse"])
    assert 10 < len(curve) < 300 and 0.95 * curve[-5] < curve[-1] < curve[-2]


def test_fast_grows_one_model_where_categories_matter_most():
    frame = {"town": np.array(list("pqrs"))[np.digitize(X[:, 0], [-1, 0, 1])], "size": X[:, 1]}
    model = hgb.Booster(preset="fast").fit(frame, (frame["town"] == "q") + np.sign(X[:, 1]) / 9)
    assert model.params_["n_models"] == 1 and "views" not in model.params_


def test_fast_trains_a_large_table_in_one_run_that_stops_itself(monkeypatch):
    monkeypatch.setattr(planning, "FAST_ROWS", 2000)
    model = hgb.Booster(preset="fast").fit(X, Y)
    assert model.params_["min_improvement"] and model.best_iteration_ < model.params_["n_estimators"]
    np.testing.assert_array_equal(hgb.Booster(**model.params_).fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"views": [{"objective": "huber"}]}, "In views: There is no parameter 'objective'"),
        ({"views": [{"max_leaves": 1}]}, "In views: max_leaves must be"),
        ({"views": [{}, {}], "n_models": 1}, "n_models is less"),
        ({"views": [{"max_bins": 999}]}, "only lower max_bins"),
        ({"min_improvement": 0.1}, "min_improvement cannot take effect"),
    ],
)
def test_what_cannot_work_is_refused(params, message):
    with pytest.raises(hgb.InputError, match=message):
        plain(**params).fit(X, Y)


@pytest.mark.parametrize(
    ("params", "prepare"),
    [({}, sparse.csr_array), ({"monotone_constraints": {"x0": 1}}, np.asarray), ({"learning_rate": 0.05}, np.asarray)],
)
def test_inherited_views_give_way_to_a_later_fit(models, params, prepare):
    rows = prepare(X[:500] * (X[:500] > 1))
    more = hgb.Booster(n_estimators=2, **params).fit(rows, Y[:500], init_model=models["balanced"])
    assert more.best_iteration_ == models["balanced"].best_iteration_ + 2
    assert any("rate_factor" in view for view in more.params_["views"]) == ("learning_rate" not in params)
