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
        ("lightgbm", {"interaction_constraints": "[0,1],[2]"}, {"interaction_constraints": [[0, 1], [2]]}),
    ],
)
def test_meanings_follow_the_library(like, theirs, ours):
    assert translated(theirs, like) == ours


def test_all_that_is_left_out_is_named():
    params = {"bagging_fraction": 0.5, "extra_trees": True, "max_bin": 1023, "alpha": 1, "metric": "map", "seed": 3}
    with pytest.warns(UserWarning) as caught:
        assert translated(params, "lightgbm") == {"random_state": 3}
    assert [name for name in params if f"\n  {name}" not in str(caught[0].message)] == ["seed"]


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
        ({"eta": 0.1, "learning_rate": 0.2}, "xgboost", "eta and learning_rate"),
    ],
)
def test_another_kind_of_model_is_refused(params, like, named):
    with pytest.raises(hgb.InputError, match=named):
        hgb.Booster.from_params(params, like)
