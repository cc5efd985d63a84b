"""Trees against the float64 reference."""

import numpy as np
import pandas as pd
import pytest

from hgb.tree import grower
from tests import reference
from tests.reference import plain, table

RULES = [
    {},
    {"reg_lambda": 0, "min_samples_leaf": 5},
    {"reg_lambda": 30},
    {"reg_alpha": 4},
    {"gamma": 6},
    {"max_delta_step": 0.9},
    {"reg_alpha": 2, "max_delta_step": 1.2, "gamma": 1},
    {"growth": "depthwise", "max_leaves": 11},
    {"growth": "depthwise", "max_depth": 3},
    {"max_leaves": 9, "max_depth": 4},
    {"max_leaves": None, "min_samples_leaf": 45},
    {"min_samples_split": 150},
    {"min_child_weight": 12.3, "min_samples_leaf": 3},
]


def assert_agrees(x, y, weight=None, logistic=False, rounds=2, **rules):
    model = plain(n_estimators=rounds, learning_rate=0.5, **rules).fit(x, y, sample_weight=weight)
    expected = reference.boost(x, y, rounds, weight=weight, logistic=logistic, **rules)
    np.testing.assert_allclose(model.decision_function(x), expected, atol=1e-5)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("logistic", [False, True])
def test_small_tables(rules, logistic):
    seed = RULES.index(rules)
    x, y = table(seed, rows=600 + seed, columns=1 + seed, values=40, missing=0.3 * (seed % 2))
    # Uneven weights keep two splits from tying, which 0/1 labels would otherwise make common.
    weight = np.random.default_rng(seed).uniform(0.5, 3, len(y))
    rules = {"max_leaves": 12} | rules
    assert_agrees(x, (y > 0) * 1.0 if logistic else y, weight if logistic or seed % 3 else None, logistic, **rules)


@pytest.mark.parametrize("rules", RULES[:10:3] + RULES[7:8], ids=str)
@pytest.mark.parametrize("rows", [5_001, 20_003])
def test_tables_that_are_filled_by_rows(rules, rows):
    x, y = table(rows, rows, columns=9, values=30, missing=0.2)
    weight = np.random.default_rng(0).uniform(0.5, 3, rows) if rules else None
    assert_agrees(x, y, weight, **{"max_leaves": 10} | rules)


def test_packed_cells_with_log_loss():
    x, y = table(1, 40_000, columns=4, values=20, missing=0.2)
    assert_agrees(x, (y > 0) * 1.0, logistic=True, rounds=3, max_leaves=8)


def test_a_tree_of_more_than_256_leaves():
    x, y = table(2, 2_500, columns=3, values=24)
    assert_agrees(x, y, rounds=1, max_leaves=300, min_samples_leaf=2, reg_lambda=0)


@pytest.mark.parametrize("seed", range(8))
def test_category_sets_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows = (400, 6_000, 18_000)[seed % 3]
    x = np.column_stack([rng.integers(0, 7, (rows, 2)), rng.integers(0, 20, rows)]).astype(float)
    y = rng.normal(size=(7, 7))[x[:, 0].astype(int), x[:, 1].astype(int)] + x[:, 2] / 20 + rng.normal(size=rows) / 4
    x[:, 0] = np.where(x[:, 0] == seed, np.nan, x[:, 0])
    # Only without λ and leaf minimums is the best set sure to be a prefix of the sorted levels.
    rules = {"max_leaves": 8, "min_samples_leaf": 1, "reg_lambda": 0}
    model = plain(n_estimators=1, learning_rate=0.5, category_smoothing=0, **rules)
    model.fit(pd.DataFrame(x, columns=list("abc")), y, categorical=["a", "b"])
    np.testing.assert_allclose(model.predict(x), reference.boost(x, y, 1, categorical=(0, 1), **rules), atol=1e-5)


@pytest.mark.parametrize("levels", [15, 16, 17, 33, 100, 200, 253, 254])
def test_many_levels_are_parted_in_one_split(levels):
    codes = np.repeat(np.arange(levels), 25)
    y = np.random.default_rng(levels).choice([-1.5, 1.5], levels)[codes]
    frame = pd.DataFrame({"level": [f"l{code}" for code in codes]})
    model = plain("squared_error", n_estimators=1, learning_rate=1, max_leaves=2, reg_lambda=0).fit(frame, y)
    np.testing.assert_allclose(model.predict(frame), y, atol=1e-6)


@pytest.mark.parametrize(("outputs", "rows"), [(2, 500), (3, 700), (3, 17_000)])
def test_vector_leaves_share_splits_between_outputs(outputs, rows):
    x, y = table(outputs, rows, values=30, missing=0.2)
    y = np.column_stack([y, np.nan_to_num(x[:, 1]) ** 2, 3 * np.cos(np.nan_to_num(x[:, 2]))])[:, :outputs]
    weight = np.random.default_rng(0).uniform(0.5, 3, rows)
    model = plain(n_estimators=2, learning_rate=0.5, max_leaves=10, vector_leaves=True).fit(x, y, sample_weight=weight)
    np.testing.assert_allclose(model.predict(x), reference.boost(x, y, 2, weight=weight, max_leaves=10), atol=1e-5)


@pytest.mark.parametrize("growth", ["leafwise", "depthwise"])
@pytest.mark.parametrize("pool_bytes", [0, 200_000])
@pytest.mark.parametrize("rows", [2_000, 17_000])
def test_running_out_of_histogram_slots_changes_nothing(monkeypatch, growth, pool_bytes, rows):
    x, y = table(3, rows, missing=0.1)
    model = plain(n_estimators=3, max_leaves=50, min_samples_leaf=3, growth=growth)
    expected = model.fit(x, y).predict(x)
    monkeypatch.setattr(grower, "POOL_BYTES", pool_bytes)
    np.testing.assert_array_equal(model.fit(x, y).predict(x), expected)


def test_missing_values_first_seen_at_predict_follow_the_larger_child():
    x = np.arange(100.0)[:, None]
    for cut, like in (30, 99), (70, 0):
        model = plain("squared_error", n_estimators=1, max_leaves=2).fit(x, x[:, 0] >= cut)
        assert model.predict(np.array([[np.nan]])) == model.predict(x[[like]])


def test_missing_can_be_parted_from_all_values():
    x = np.array([[1.0], [np.nan]] * 50)
    model = plain(n_estimators=5).fit(x, np.isnan(x[:, 0]))
    assert model.predict(np.array([[np.nan], [-np.inf], [1], [np.inf]])).tolist() == [True, False, False, False]


def test_max_cuts_tries_few_thresholds_in_a_node_and_all_in_time():
    x = np.column_stack([np.arange(2550) // 10, np.arange(2550) % 2])
    y = (x[:, 0] > 100) + x[:, 1] / 4
    model = plain("squared_error", n_estimators=200, learning_rate=1e-4, max_leaves=3, max_cuts=16).fit(x, y)
    nodes = model.trees_to_frame()
    assert sorted(set(nodes.query("node == 0").threshold)) == list(np.arange(93.5, 109))
    assert (nodes.feature == "x1").sum() > 50  # a flag keeps its one threshold
