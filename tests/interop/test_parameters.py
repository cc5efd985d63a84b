import json

import lightgbm
import numpy as np
import pytest
import xgboost

import hgb
from tests.reference import table

pytestmark = pytest.mark.filterwarnings("error")


def translated(params, like, **own):
    given = hgb.Booster.from_params(params, like, **own).get_params()
    return {name: value for name, value in given.items() if value not in ("auto", "balanced") or name == "class_weight"}


def test_the_same_parameters_train_the_peers_model():
    x, y = table(rows=2000, values=12)
    shared = {"learning_rate": 0.3, "reg_lambda": 5, "n_jobs": 1, "n_estimators": 5}
    params = shared | {
        "max_depth": 6,
        "min_child_weight": 30,
        "gamma": 4,
        "reg_alpha": 2,
        "objective": "reg:squarederror",
    }
    ours = hgb.Booster.from_params(params, "xgboost", preset="plain").fit(x, y)
    np.testing.assert_allclose(ours.predict(x), xgboost.XGBRegressor(**params).fit(x, y).predict(x), atol=1e-3)
    params = shared | {"num_leaves": 9, "max_depth": -1, "min_child_samples": 50, "min_split_gain": 4, "verbose": -1}
    ours = hgb.Booster.from_params(params, "lightgbm", preset="plain").fit(x, y)
    np.testing.assert_allclose(ours.predict(x), lightgbm.LGBMRegressor(**params).fit(x, y).predict(x), atol=1e-3)


@pytest.mark.parametrize(
    ("like", "theirs", "ours"),
    [
        ("xgboost", {"alpha": 0.3, "eta": 0.1, "missing": None}, {"reg_alpha": 0.3, "learning_rate": 0.1}),
        ("lightgbm", {"objective": "quantile", "alpha": 0.3}, {"objective": "quantile", "quantiles": 0.3}),
        ("lightgbm", {"objective": "quantile"}, {"objective": "quantile", "quantiles": 0.9}),
        (
            "catboost",
            {"loss_function": "MultiQuantile:alpha=0.1,0.9"},
            {"objective": "quantile", "quantiles": [0.1, 0.9]},
        ),
        ("catboost", {"depth": 8}, {"max_depth": 8, "max_leaves": None, "growth": "depthwise"}),
        ("lightgbm", {"max_depth": 8}, {"max_depth": 8, "max_leaves": 31, "growth": "leafwise"}),
        (
            "xgboost",
            {"grow_policy": "lossguide", "max_leaves": 9},
            {"max_depth": 6, "max_leaves": 9, "growth": "leafwise"},
        ),
        ("lightgbm", {"bagging_fraction": 0.5, "bagging_freq": 1}, {"subsample": 0.5, "sampling": "uniform"}),
        ("lightgbm", {"boosting": "goss", "top_rate": 0.4}, {"subsample": 0.5, "sampling": "gradient"}),
        (
            "lightgbm",
            {"boosting_type": "dart", "is_unbalance": True},
            {"dropout_rate": 0.1, "class_weight": "balanced"},
        ),
        ("xgboost", {"scale_pos_weight": 3, "tree_method": "hist", "device": "cpu"}, {"class_weight": {1: 3}}),
        ("catboost", {"class_weights": [1, 4], "silent": True}, {"class_weight": {0: 1, 1: 4}, "verbose": 0}),
        ("xgboost", {"eval_metric": ["logloss", "auc"]}, {"metric": ["auc", "log_loss"]}),
        ("lightgbm", {"metric": "auc,binary_error", "num_threads": 0}, {"metric": ["auc", "accuracy"], "n_jobs": -1}),
        ("xgboost", {"monotone_constraints": "(1,0,-1)"}, {"monotone_constraints": [1, 0, -1]}),
        ("lightgbm", {"interaction_constraints": "[0],[2]"}, {"interaction_constraints": [[0], [2], "others_unused"]}),
        ("xgboost", {"interaction_constraints": "[]"}, {}),
        ("xgboost", {"rate_drop": 0.2}, {"dropout_rate": 0.2}),
        (
            "xgboost",
            {"objective": "survival:cox", "eval_metric": "cox-nloglik"},
            {"objective": "cox", "metric": ["cox_loss"]},
        ),
        ("xgboost", {"eval_metric": ["map", "map@5", "mape"]}, {"metric": ["mape", "map@5", "map"]}),
        ("lightgbm", {"metric": "map", "eval_at": [10, 3]}, {"metric": ["map@3", "map@10"]}),
        ("catboost", {"eval_metric": "MAP:top=3"}, {"metric": ["map@3"]}),
        ("lightgbm", {"objective": "tweedie", "tweedie_variance_power": 1.0}, {"objective": "poisson"}),
        ("lightgbm", {"class_weight": {0: 2, 1: 3}, "scale_pos_weight": 2}, {"class_weight": {0: 2, 1: 6}}),
        ("lightgbm", {"num_class": 3, "class_weight": {2: 5}, "is_unbalance": "false"}, {"class_weight": {2: 5}}),
        ("catboost", {"class_weights": [1, 4], "class_names": ["b", "a"]}, {"class_weight": {"b": 1, "a": 4}}),
    ],
)
def test_meanings_follow_the_library(like, theirs, ours):
    assert translated(theirs, like) == ours


def test_all_that_is_left_out_is_named():
    params = {"bagging_fraction": 0.5, "extra_trees": True, "max_bin": 9999, "alpha": 1, "metric": "kldiv", "seed": 3}
    with pytest.warns(UserWarning) as caught:
        assert translated(params, "lightgbm") == {"random_state": 3}
    assert [name for name in params if f"\n  {name}" not in str(caught[0].message)] == ["seed"]


@pytest.mark.parametrize(
    ("like", "params"),
    [
        ("xgboost", {"objective": "multi:softprob", "scale_pos_weight": 3}),
        ("xgboost", {"objective": "count:poisson", "scale_pos_weight": 3}),
        ("lightgbm", {"objective": "multiclass", "is_unbalance": True}),
        ("lightgbm", {"num_class": 3, "scale_pos_weight": 3}),
    ],
)
def test_weights_for_two_classes_are_left_out_where_the_library_ignores_them(like, params):
    with pytest.warns(UserWarning, match=list(params)[-1]):
        assert "class_weight" not in translated(params, like)


@pytest.mark.parametrize("names", [("eta", "learning_rate"), ("reg_lambda", "lambda"), ("gamma", "min_split_loss")])
def test_xgboost_obeys_the_same_one_of_two_names(names):
    params = dict(zip(names, (0.25, 0.5), strict=True))
    with pytest.warns(UserWarning, match="overrides"):
        (ours,) = translated(params, "xgboost").values()
    peer = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(*table(rows=50)), 1)
    used = json.loads(peer.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    assert float(used[names[0]]) == ours


@pytest.mark.parametrize(
    "names", [("eta", "learning_rate"), ("shrinkage_rate", "eta"), ("lambda_l2", "lambda"), ("reg_alpha", "lambda_l1")]
)
def test_lightgbm_obeys_the_same_one_of_two_names(names):
    params, (x, y) = dict(zip(names, (0.25, 0.5), strict=True)), table(rows=100)
    with pytest.warns(UserWarning, match="overrides"):
        ours = translated(params, "lightgbm")
    quiet = {"verbose": -1, "num_threads": 1}
    both, one = (lightgbm.train(own | quiet, lightgbm.Dataset(x, y), 1).predict(x) for own in (params, ours))
    np.testing.assert_array_equal(both, one)


def test_lightgbms_mape_divides_by_at_least_one():
    (x, y), params = table(rows=300), {"metric": "mape", "verbose": -1, "num_threads": 1}
    weight = np.arange(1.0, 301)
    booster = hgb.Booster.from_params(params, "lightgbm", preset="plain", n_estimators=3).fit(x, y)
    data = lightgbm.Dataset(x, y, weight=weight, init_score=booster.predict(x))
    theirs = lightgbm.Booster(params, data).eval_train()[0][2]
    assert booster.evaluate(x, y, sample_weight=weight)["mape"] == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("like", ["lightgbm", "xgboost"])
def test_columns_outside_the_interaction_constraints(like):
    x = np.random.default_rng(0).normal(size=(1000, 4))
    y = x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] + x[:, 2] + x[:, 3]
    booster = hgb.Booster.from_params({"interaction_constraints": [[0, 1]]}, like, preset="plain").fit(x, y)
    effects = np.abs(booster.shap_interaction_values(x[:20])).sum(axis=0) > 1e-9
    assert effects[0, 1] and not effects[2, 3]
    assert effects[2, 2] == effects[3, 3] == (like == "xgboost")


def test_our_own_parameters_win():
    assert translated({"objective": "rank:map", "eta": 1}, "xgboost", objective="lambdarank", learning_rate=0.5) == {
        "objective": "lambdarank",
        "learning_rate": 0.5,
    }


@pytest.mark.parametrize(
    ("params", "like", "named"),
    [
        ({}, "lgbm", "lightgbm"),
        ([], "xgboost", "dict"),
        ({"objective": "survival:aft"}, "xgboost", "survival:aft"),
        ({"boosting": "rf"}, "lightgbm", "rf"),
        ({"eta": 0.1, "learning_rate": 0.2}, "catboost", "learning_rate and eta"),
        ({"objective": "mape"}, "lightgbm", "sample_weight"),
    ],
)
def test_another_kind_of_model_is_refused(params, like, named):
    with pytest.raises(hgb.InputError, match=named):
        hgb.Booster.from_params(params, like)
