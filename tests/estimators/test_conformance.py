import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hgb
from hgb import estimators
from hgb.params import PARAMETERS

EVERY = [getattr(estimators, name) for name in estimators.__all__]
CLASSIC = [kind for kind in EVERY if not kind.__name__.startswith("HGB")]
# scikit-learn declares that its own ensembles, the histogram ones included, fail these.
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "rows are drawn at random" for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [kind(n_estimators=5 if kind in CLASSIC else 30) for kind in EVERY]
    + [
        estimators.AdaBoostClassifier(LogisticRegression(C=1e3), n_estimators=2),
        estimators.BaggingRegressor(Ridge(), n_estimators=2),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    check_estimator(estimator, expected_failed_checks=EXCUSED)


@pytest.mark.parametrize("kind", CLASSIC)
def test_parameters_and_defaults_are_scikit_learns(kind):
    own, peer = (inspect.signature(item).parameters for item in (kind, getattr(ensemble, kind.__name__)))
    assert {name: (own[name].default, own[name].kind) for name in peer} == {
        name: (item.default, item.kind) for name, item in peer.items()
    }


@pytest.mark.filterwarnings("ignore:.*(OOB|bag|invalid value)")
@pytest.mark.parametrize("kind", CLASSIC)
def test_fitted_attributes_and_methods_are_scikit_learns(kind):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    params = {name: value for name, value in (("oob_score", True), ("subsample", 0.5)) if hasattr(kind(), name)}
    own, peer = (item(n_estimators=3, random_state=0, **params).fit(X, y) for item in (kind, kind._peer))
    for name in [name for name in dir(peer) if not name.startswith("_") and hasattr(peer, name)]:
        expected = getattr(peer, name)
        if name.endswith("_"):
            assert isinstance(getattr(own, name), type(expected)), name
            assert getattr(getattr(own, name), "shape", ()) == getattr(expected, "shape", ()), name
        elif inspect.ismethod(expected):
            assert callable(getattr(own, name))
    assert len(own) == len(list(own)) == len(own[:]) == 3


def test_hgb_estimators_take_every_parameter():
    assert (
        set(estimators.HGBClassifier().get_params()) == set(estimators.HGBRegressor().get_params()) == set(PARAMETERS)
    )


def test_meta_estimators():
    X, y = load_breast_cancer(return_X_y=True)
    members = [(kind.__name__, kind(n_estimators=10, random_state=0)) for kind in EVERY if is_classifier(kind())]
    assert ensemble.StackingClassifier(members, cv=2).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    for _, member in members:
        assert CalibratedClassifierCV(member, cv=2).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.88
    pipeline = make_pipeline(StandardScaler(), members[0][1])
    search = GridSearchCV(pipeline, {pipeline.steps[1][0]: [member for _, member in members]}, cv=2, n_jobs=2)
    assert search.fit(X, y).cv_results_["mean_test_score"].min() > 0.85


def messy(rows, seed):
    random = np.random.default_rng(seed)
    town = random.integers(12, size=rows)
    size = np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows))
    frame = pd.DataFrame({"town": [f"t{at}" for at in town], "size": size, "noise": random.normal(size=rows)})
    frame.loc[town == 0, "town"] = None
    return frame, 2.0 * (town % 3 == 0) + np.where(np.isnan(size), 2.0, np.sign(size))


@pytest.mark.parametrize("kind", EVERY)
def test_text_and_missing_values_survive_saving_and_pickling(kind, tmp_path):
    (X, y), (X_test, y_test) = messy(1000, 0), messy(500, 1)
    model = kind(n_estimators=60, random_state=0)
    if is_classifier(model):
        y, y_test = (np.where(values > 1.5, "high", "low") for values in (y, y_test))
    assert model.fit(X, y).score(X_test, y_test) > 0.9
    assert model.feature_names_in_.tolist() == ["town", "size", "noise"]
    assert model.feature_importances_.argmin() == 2
    assert model.feature_importances_.sum() == pytest.approx(1)
    X_test.loc[:20, "town"] = "never seen"
    model.save(tmp_path / "model.hgb")
    for copy in (hgb.load(tmp_path / "model.hgb"), pickle.loads(pickle.dumps(model))):
        for method in ("predict", "predict_proba")[: 1 + is_classifier(model)]:
            assert (getattr(copy, method)(X_test.iloc[:, ::-1]) == getattr(model, method)(X_test)).all()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (estimators.RandomForestRegressor(criterion="absolute_error"), "criterion"),
        (estimators.RandomForestRegressor(ccp_alpha=0.1), "ccp_alpha"),
        (estimators.RandomForestRegressor(max_depth=0), "max_depth"),
        (estimators.RandomForestClassifier(bootstrap=False, oob_score=True), "oob_score"),
        (estimators.RandomForestClassifier(bootstrap=False, max_samples=5), "max_samples"),
        (estimators.RandomForestClassifier(class_weight={0: -1, 1: 1}), "class_weight"),
        (estimators.BaggingClassifier(max_features=3), "max_features"),
        (estimators.BaggingClassifier(max_samples=99, bootstrap=False), "max_samples"),
        (estimators.BaggingClassifier(voting="loud"), "voting"),
        (estimators.GradientBoostingRegressor(init=Ridge()), "init"),
        (estimators.GradientBoostingRegressor(ccp_alpha=0.1), "ccp_alpha"),
        (estimators.HGBClassifier(objective="poisson"), "HGBRegressor"),
        (estimators.HGBRegressor(objective="log_loss"), "HGBClassifier"),
    ],
)
def test_parameters_that_cannot_take_effect_raise(estimator, message):
    with pytest.raises(hgb.InputError, match=message):
        estimator.fit(np.arange(40.0).reshape(20, 2), np.arange(20) % 2)


@pytest.mark.parametrize("kind", EVERY)
def test_rows_of_weight_zero_are_as_if_dropped(kind):
    X, y = load_breast_cancer(return_X_y=True)
    weights = np.arange(len(y)) % 2
    weighted = kind(n_estimators=5, random_state=0).fit(np.where(weights[:, None], X, 1e9), y, sample_weight=weights)
    dropped = kind(n_estimators=5, random_state=0).fit(X[1::2], y[1::2], sample_weight=weights[1::2])
    assert (weighted.predict(X) == dropped.predict(X)).all()


@pytest.mark.parametrize("kind", EVERY)
def test_a_target_in_another_order_is_refused(kind):
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    with pytest.raises(hgb.InputError, match="different order"):
        kind(n_estimators=2).fit(X, y[::-1])
