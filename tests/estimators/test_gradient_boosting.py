import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn import ensemble

from hgb.estimators import GradientBoostingClassifier, GradientBoostingRegressor, HGBClassifier, HGBRegressor


def few_valued(rows=900):
    random = np.random.default_rng(0)
    X = random.integers(0, 20, (rows, 5)).astype(float)
    return X, X[:, 0] / 5 + np.sin(X[:, 1]) * (X[:, 2] > 8) + random.normal(0, 0.7, rows), random.uniform(1, 2, rows)


@pytest.mark.parametrize(
    ("edges", "params"),
    [
        ([2], {}),
        ([2], {"loss": "exponential", "init": "zero"}),
        ([1, 2, 3], {"min_samples_split": 200, "learning_rate": 0.3}),
        ([2], {"min_weight_fraction_leaf": 0.1, "min_impurity_decrease": 0.002}),
    ],
)
def test_the_classifier_is_scikit_learns(edges, params):
    X, signal, weights = few_valued()
    own, peer = (
        kind(n_estimators=15, **params).fit(X, np.digitize(signal, edges), weights)
        for kind in (GradientBoostingClassifier, ensemble.GradientBoostingClassifier)
    )
    np.testing.assert_allclose(list(own.staged_predict_proba(X)), list(peer.staged_predict_proba(X)), atol=1e-5)
    assert (np.array(list(own.staged_predict(X))) == list(peer.staged_predict(X))).all()
    np.testing.assert_allclose(own.decision_function(X), peer.decision_function(X), atol=1e-4)
    np.testing.assert_allclose(list(own.staged_decision_function(X))[-1], own.decision_function(X))
    np.testing.assert_allclose(own.train_score_, peer.train_score_, rtol=1e-5)
    np.testing.assert_allclose(own.feature_importances_, peer.feature_importances_, atol=1e-3)
    np.testing.assert_allclose(own.estimators_[3, -1].predict(X), peer.estimators_[3, -1].predict(X), atol=1e-4)
    assert own.apply(X).shape == peer.apply(X).shape
    if "init" not in params:
        np.testing.assert_allclose(own.init_.predict_proba(X), peer.init_.predict_proba(X))


@pytest.mark.parametrize(
    ("params", "tolerance"),
    [
        ({}, 1e-5),
        ({"max_depth": 6, "max_leaf_nodes": 9, "min_samples_leaf": 0.02}, 1e-5),
        ({"loss": "absolute_error"}, 0.03),
        ({"loss": "huber", "alpha": 0.7}, 0.03),
        ({"loss": "quantile", "alpha": 0.8}, 0.03),
        ({"subsample": 0.6, "max_features": 3}, 0.1),
    ],
)
def test_the_regressor_follows_scikit_learns_losses(params, tolerance):
    X, y, weights = few_valued()
    own, peer = (
        kind(n_estimators=30, random_state=0, **params).fit(X, y, weights)
        for kind in (GradientBoostingRegressor, ensemble.GradientBoostingRegressor)
    )
    assert own.train_score_[-10:].mean() == pytest.approx(peer.train_score_[-10:].mean(), rel=tolerance)
    assert np.abs(own.predict(X) - peer.predict(X)).mean() < 3 * tolerance


@pytest.mark.parametrize("kind", [GradientBoostingClassifier, GradientBoostingRegressor])
def test_warm_start_continues_the_same_fit(kind):
    X, signal, _ = few_valued()
    y, params = (
        (signal > 2) * 1,
        {"subsample": 0.7, "random_state": 1, "loss": kind().loss.replace("squared_error", "huber")},
    )
    resumed = kind(n_estimators=5, warm_start=True, **params).fit(X, y).set_params(n_estimators=12).fit(X, y)
    np.testing.assert_allclose(resumed.train_score_, kind(n_estimators=12, **params).fit(X, y).train_score_)


def test_subsampling_reports_the_loss_inside_and_outside_the_bag():
    """A full tree at rate 1 fits the rows that it saw, and no others."""
    X, y, weights = few_valued()
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=None, subsample=0.5, random_state=0)
    errors = (model.fit(X, y, weights).predict(X) - y) ** 2
    outside = errors > 1e-10
    first = np.average((model.init_.predict(X) - y)[outside] ** 2, weights=weights[outside])
    assert model.train_score_[0] == pytest.approx(0, abs=1e-9)
    assert model.oob_score_ == pytest.approx(np.average(errors[outside], weights=weights[outside]))
    assert model.oob_improvement_[0] == pytest.approx(first - model.oob_score_)
    with pytest.raises(AttributeError, match="subsample < 1"):
        _ = model.set_params(subsample=1.0).fit(X, y).oob_scores_


def test_early_stopping_and_the_monitor():
    X, y, _ = few_valued()
    lengths = [
        GradientBoostingRegressor(n_estimators=900, n_iter_no_change=5, tol=tol, random_state=0).fit(X, y).n_estimators_
        for tol in (0.1, 0)
    ]
    assert 5 < lengths[0] < lengths[1] < 300
    assert GradientBoostingRegressor().fit(X, y, monitor=lambda round_, *_: round_ == 3).n_estimators_ == 4
    assert HGBRegressor(n_estimators=900, learning_rate=0.3, early_stopping_rounds=5).fit(X, y).best_iteration_ < 300


def test_ctrl_c_keeps_the_model_and_is_raised():
    X, y, _ = few_valued()

    def interrupt(*_):
        raise KeyboardInterrupt

    native, classic = HGBRegressor(preset="plain"), GradientBoostingRegressor()
    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="interrupted"):
        native.fit(X, y, callbacks=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        classic.fit(X, y, monitor=interrupt)
    assert native.score(X, y) > 0 and classic.score(X, y) > 0


def test_whole_numbers_are_not_ambiguous():
    X, signal, _ = few_valued()
    y = np.digitize(signal, [1, 2, 3])
    assert set(HGBClassifier(n_estimators=10).fit(X, y).predict(X)) == {0, 1, 2, 3}
    assert len(set(HGBRegressor(n_estimators=10).fit(X, y).predict(X))) > 4


def test_the_wine_example_matches_the_published_result():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "wine.py"))
    cross_validated, tested, _ = example["search"](GradientBoostingClassifier())
    assert round(cross_validated, 2) == 0.96
    assert tested >= 52 / 54
