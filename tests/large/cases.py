"""A table, and the fits that must give the same model wherever its rows are."""

import numpy as np
import pandas as pd
import pytest

import hgb
from hgb.binning import quantiles
from hgb.dataset import duplicates
from hgb.training.auto import planning
from tests.reference import mixed_frame

ROWS = 20_000


def table(seed=0, rows=ROWS):
    frame, amount = mixed_frame(seed, rows)
    rng = np.random.default_rng(seed + 100)
    shop, late = rng.zipf(1.3, rows) % 400, np.arange(rows) > 0.7 * rows
    amount = amount + np.sin(shop) / 2
    return frame.assign(
        size=frame["size"].round(3),
        shop=[f"shop {code}" for code in shop],
        rare=np.where(rng.random(rows) < 0.002, rng.integers(1, 9, rows), 0),
        price=np.where(late, rng.normal(size=rows).round(2), rng.integers(-2, 3, rows)),
        **{f"flag {n}": rng.integers(0, 3, rows) for n in range(16)},
        amount=amount.round(4),
        sold=np.where(amount + rng.normal(size=rows) > 1.5, "yes", "no"),
        grade=np.array(list("abcde"))[np.digitize(amount + rng.normal(size=rows), [0, 1, 2, 3])],
        visits=rng.poisson(np.exp(amount / 2)),
        share=(rng.random(rows) / 3 * (np.arange(rows) % 7 > 0) * (np.arange(rows) > 0.45 * rows)).round(3),
        times=rng.integers(0, 4, rows),
        prior=rng.normal(size=rows).round(2) / 4,
        relevance=np.digitize(amount + rng.normal(size=rows), [1, 2, 3]) * 0.7,
        query=np.arange(rows) // 23,
        user=[f"user {code}" for code in rng.integers(0, 900, rows)],
    )


NOT_FEATURES = ["amount", "sold", "grade", "visits", "share", "times", "prior", "relevance", "query", "user"]
PLAIN = {"preset": "plain", "n_estimators": 4}
# The trials that choose `keep_levels` take far longer than these fits, so only the case "stopping" leaves it to them.
STOPPING = {"n_estimators": 4, "learning_rate": 0.8, "early_stopping_rounds": 2, "keep_levels": True}
FITS = {
    "regression": (PLAIN, {"target": "amount"}),
    "binary": (PLAIN | {"subsample": 0.5, "colsample_bytree": 0.7, "class_weight": "balanced"}, {"target": "sold"}),
    "classes": (PLAIN | {"subsample": 0.3, "sampling": "gradient"}, {"target": "grade", "sample_weight": "share"}),
    "repeats": (PLAIN | {"growth": "depthwise", "max_leaves": 21}, {"target": "sold", "sample_weight": "times"}),
    "no leaf limit": (PLAIN | {"max_leaves": None, "min_samples_leaf": 150}, {"target": "sold", "offset": "prior"}),
    "constraints": (
        PLAIN | {"monotone_constraints": {"size": 1}, "interaction_constraints": [["size", "town"]], "reg_alpha": 2},
        {"target": ["amount", "visits"]},
    ),
    "dropout": (PLAIN | {"n_estimators": 8, "dropout_rate": 0.5, "metric": "auc"}, {"target": "sold"}),
    "vector leaves": (
        {"n_estimators": 4, "category_pairs": [["shop", "town"]], "keep_levels": False},
        {"target": "grade"},
    ),
    "counts": (
        {"objective": "poisson", "n_estimators": 3, "n_models": 2, "number_pairs": [["size", "*", "price"]]}
        | {"keep_levels": True},
        {"target": "visits", "offset": "prior", "sample_weight": "share"},
    ),
    "views": (
        PLAIN | {"views": [{"max_bins": 20, "projections": ["size", "town", "price"]}, {"fine_columns": ["size"]}]},
        {"target": "grade", "sample_weight": "share"},
    ),
    "stopping": ({"n_estimators": 40, "learning_rate": 0.8, "early_stopping_rounds": 2}, {"target": "sold"}),
    "medians": (STOPPING | {"objective": "absolute_error"}, {"target": ["amount", "visits"], "sample_weight": "share"}),
    "quantiles": (
        {"objective": "quantile", "quantiles": [0.1, 0.5], "n_estimators": 3, "subsample": 0.6, "vector_leaves": True},
        {"target": "visits", "offset": "prior"},
    ),
    "sorted queries": (STOPPING | {"objective": "lambdarank"}, {"target": "relevance", "group": "query"}),
    "scattered queries": (
        STOPPING | {"objective": "lambdarank", "metric": ["ndcg@5", "map"], "n_models": 2},
        {"target": "relevance", "group": "user", "sample_weight": "share"},
    ),
    "groups": (STOPPING, {"target": "grade", "group": "user"}),
}


def fitted(data, params, roles, **more):
    used = {name for value in roles.values() for name in ([value] if isinstance(value, str) else value)}
    fit_arguments = {name: more.pop(name) for name in ("eval_set", "init_model", "callbacks") if name in more}
    booster = hgb.Booster(**params | more)
    return booster.fit(data, **roles, ignore=[name for name in NOT_FEATURES if name not in used], **fit_arguments)


def assert_same(model, expected, frame):
    np.testing.assert_array_equal(model.decision_function(frame), expected.decision_function(frame))
    pd.testing.assert_frame_equal(model.trees_to_frame(), expected.trees_to_frame(), check_exact=True)
    assert model.history_ == expected.history_


HUBER = STOPPING | {"objective": "huber", "huber_delta": 0.5}, {"target": "amount", "sample_weight": "share"}


def assert_same_but_for_rounding(model, expected, frame):
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=0, atol=1e-12)


PATCH = pytest.MonkeyPatch()


def shrink():
    """Make a table of `ROWS` count as a large one, in the process that calls it."""
    PATCH.setattr(quantiles, "SAMPLE_ROWS", 3000)
    PATCH.setattr(duplicates, "SORTED_ROWS", 5000)
    PATCH.setattr(duplicates, "_JUDGED_ROWS", 4000)
    PATCH.setattr(planning, "LARGE_ROWS", 5000)
    PATCH.setattr(planning, "SAMPLE_ROWS", 1500)


def restore():
    PATCH.undo()
