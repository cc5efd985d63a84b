"""The default preset does not lose to an untuned booster, and no single row, column or metric misleads it."""

import numpy as np
import pandas as pd
import pytest

import hgb
from bench.families import make
from bench.robustness import bound, relative_loss
from hgb.cli import main
from hgb.estimators import HGBRegressor
from hgb.training.auto import presets
from hgb.training.training_set import build_training_set
from tests.reference import plain

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
Y = 20 + 3 * X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=len(X)) / 2
QUICK = {"n_models": 1, "number_pairs": None}


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2, axis=0))


def fit_and_test(y, weight=None, **params):
    model = hgb.Booster(**QUICK | params).fit(X[:1500], y[:1500], sample_weight=weight)
    return model, rmse(model.predict(X[1500:]), Y[1500:])


@pytest.fixture(scope="module")
def clean_error():
    return fit_and_test(Y)[1]


@pytest.mark.filterwarnings("ignore:Row")
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("label_by_level[51]", 1500),
        ("label_by_level[260]", 6000),
        ("amount_by_code[100]", 1500),
        ("lookup_with_attributes", 2000),
        ("truth_table", 1500),
        ("a_few_routes", 12_000),
        ("price_by_day", 1500),
        ("class_by_level[9]", 2000),
        ("gain_by_level[64]", 2500),
        ("gain_by_level[65]", 2500),
        ("gain_by_level[300]", 8000),
        ("column_chosen_by_level", 2500),
        ("rare_spike", 1500),
        ("a_few_huge_orders", 1500),
        ("pure_noise[2]", 600),
        ("several_mistyped_targets", 600),
        ("one_heavy_label", 600),
        ("resampled[11]", 3000),
        ("resampled_survey", 1500),
        ("table_pasted_twice", 8000),
    ],
)
def test_it_does_not_lose(name, rows):
    table = make(name, rows, seed=5, test_rows=2000)
    assert relative_loss("balanced", *table) <= bound(relative_loss("plain", *table), relative_loss("lightgbm", *table))


@pytest.mark.parametrize(
    ("name", "copied"),
    [
        ("label_by_level[1500]", False),
        ("amount_by_code[700]", False),
        ("nested_places", False),
        ("few_specifications", False),
        ("one_hot_lookup", False),
        ("shops_by_position", False),
        ("a_few_routes", False),
        ("matching_levels", False),
        ("resampled[2]", True),
        ("resampled[18]", True),
        ("resampled_scores", True),
        ("resampled_survey", True),
        ("rare_class_oversampled", True),
        ("table_pasted_twice", True),
    ],
)
def test_copies_are_told_from_natural_repeats(name, copied):
    split = make(name, 6000, test_rows=10)[0]
    assert (build_training_set(hgb.Dataset(split.X, split.y), {}, [], None).group_ids is not None) == copied


def test_bad_rules_give_way_to_the_textbook(monkeypatch):
    rules = presets._balanced
    monkeypatch.setattr(presets, "_balanced", lambda *given: rules(*given) | {"min_samples_leaf": 400})
    model, error = fit_and_test(Y)
    assert model.params_["min_samples_leaf"] == 20
    assert error < 1.03 * fit_and_test(Y, preset="plain")[1]


@pytest.mark.parametrize("name", ["label_by_level[260]", "gain_by_level[300]"])
@pytest.mark.parametrize("way", ["cv", "fixed rounds", "stopping"])
def test_many_levels_are_learned_without_the_usual_trials(name, way):
    split = make(name, 9000)[0]
    if way == "cv":
        predicted = hgb.cv(split.X, split.y, test=split.X_test, folds=3, n_models=1, learning_rate=0.3).test_predictions
    else:
        booster = hgb.Booster(**{"n_estimators": 100} if way == "fixed rounds" else {"early_stopping_rounds": 10})
        booster.fit(split.X, split.y)
        predicted = (booster.predict if split.task == "regression" else booster.predict_proba)(split.X_test)
    assert split.loss(predicted) < 0.5


def test_levels_with_equal_counts_are_all_learned():
    shop = np.tile(np.arange(400), 20)
    frame, y = pd.DataFrame({"shop": [f"s{at}" for at in shop]}), np.random.default_rng(0).normal(size=400)[shop]
    assert rmse(hgb.Booster(n_models=1).fit(frame, y).predict(frame), y) < 0.05


@pytest.mark.parametrize("factor", [-50, 1000, 1e12])
def test_a_freak_target_is_left_out_and_named(factor, clean_error):
    y, weight = Y.copy(), np.r_[0, 0, np.ones(1498)]
    y[17] *= factor
    with pytest.warns(UserWarning, match="Row 17 has a target"):
        model, error = fit_and_test(y, weight)
    assert error < 1.05 * clean_error
    assert "Row 17 " in str(model.summary())
    with pytest.warns(UserWarning, match="Row 17"):
        again = hgb.Booster(**model.params_).fit(X[:1500], y[:1500], sample_weight=weight)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize("factor", [-1e4, 1e4])
def test_a_freak_target_in_the_eval_set_does_not_decide_the_rounds(factor, clean_error):
    watched = Y[1500:2000] * np.where(np.arange(500) == 4, factor, 1)
    with pytest.warns(UserWarning, match="Row 4 of eval_0 has a target"):
        model = hgb.Booster(**QUICK).fit(X[:1500], Y[:1500], eval_set=(X[1500:2000], watched))
    assert rmse(model.predict(X[1500:]), Y[1500:]) < 1.05 * clean_error


def test_a_freak_target_is_named_by_every_interface(tmp_path, capsys):
    frame = pd.DataFrame(X[:600], columns=list("abcd")).assign(y=np.where(np.arange(600) == 250, 1e5, Y[:600]))
    with pytest.warns(UserWarning, match="Row 250 "):
        run = hgb.cv(frame, target="y", folds=2, test=frame, **QUICK)
    assert np.median(abs(run.test_predictions - Y[:600])) < 1
    with pytest.warns(UserWarning, match="Row 250 "):
        HGBRegressor(n_estimators=5).fit(X[:600], frame.y)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(SystemExit):
        main(["train", str(path), "--target", "y", "--n-estimators", "5", "-o", str(tmp_path / "model")])
    assert "Row 250 " in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:Row")
def test_pages_leave_out_the_same_rows():
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    y, weight = x[:, 0].copy(), np.r_[0, np.ones(19_999)]
    y[[5, 19_000]], weight[9000] = (1e7, -1e3), 1e5
    booster = hgb.Booster(n_estimators=5, early_stopping_rounds=5)
    expected = booster.fit(x, y, sample_weight=weight).predict(x)
    with pytest.warns(UserWarning, match="Rows 5, 19000 have"), pytest.warns(UserWarning, match="Row 9000 has"):
        booster.set_params(memory_limit="1MB").fit(x, y, sample_weight=weight)
    np.testing.assert_array_equal(booster.predict(x), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["asked", "plain", "all else equal", "explained", "offset", "several"])
def test_large_targets_that_are_kept(case):
    x, y, offset = X[:600].copy(), np.zeros(600) if case == "all else equal" else Y[:600].copy(), None
    y[[3, 400, 500]] = 5000
    if case == "explained":
        x[:, 3] = y == 5000
    if case == "several":
        y[[50, 60]] = 4000
    if case == "offset":
        offset = y - Y[:600]
    params = {"asked": {"skip_outliers": False}, "plain": {"preset": "plain"}}.get(case, {})
    model = hgb.Booster("squared_error", n_estimators=3, **params).fit(x, y, offset=offset)
    assert model.base_score_ == pytest.approx(np.mean(y if offset is None else y - offset))


@pytest.mark.filterwarnings("error")
def test_a_large_exposure_is_no_outlier():
    exposure = np.r_[1e4, np.ones(599)]
    counts = np.random.default_rng(0).poisson(exposure * np.exp(X[:600, 0] / 2))
    with pytest.warns(UserWarning, match="Row 9 "):
        hgb.Booster("poisson", n_estimators=1).fit(
            X[:600], counts + 10**5 * (np.arange(600) == 9), offset=np.log(exposure)
        )
    hgb.Booster("poisson", n_estimators=1).fit(X[:600], counts, offset=np.log(exposure))


@pytest.mark.parametrize("seed", range(3))
def test_a_freak_weight_does_not_decide_the_rounds(seed, clean_error):
    weight = np.where(np.arange(1500) == seed, 1e6, 1)
    with pytest.warns(UserWarning, match=f"Row {seed} has a weight"):
        assert fit_and_test(Y, weight, random_state=seed)[1] < 1.15 * clean_error


@pytest.mark.filterwarnings("ignore:Row")
def test_a_freak_weight_does_not_decide_the_start():
    labels = Y > 20
    model = hgb.Booster(n_estimators=1).fit(X, labels, sample_weight=np.r_[1e6, np.ones(len(X) - 1)])
    assert model.base_score_ == pytest.approx(np.log(labels[1:].sum() / (~labels[1:]).sum()))


def test_targets_in_unlike_units_are_each_fitted_as_alone():
    noisy = 1e4 * (X[:, 3] / 4 + np.random.default_rng(1).normal(size=len(X)))
    both, booster = np.column_stack([Y, noisy]), hgb.Booster(**QUICK)
    alone = [rmse(booster.fit(X[:1500], y[:1500]).predict(X[1500:]), y[1500:]) for y in both.T]
    together = booster.fit(X[:1500], both[:1500]).predict(X[1500:])
    assert (rmse(together, both[1500:]) < 1.03 * np.array(alone)).all()
    np.testing.assert_array_equal(hgb.Booster(**booster.params_).fit(X[:1500], both[:1500]).predict(X[1500:]), together)


@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 20}])
def test_early_stopping_does_not_depend_on_the_units_of_the_targets(params, clean_error):
    noise = np.random.default_rng(1).normal(size=len(X))
    for unit in 1, 1e4:
        both = np.column_stack([Y, unit * noise])
        model = hgb.Booster(**QUICK, **params).fit(X[:1500], both[:1500], eval_set=(X[1500:2000], both[1500:2000]))
        assert rmse(model.predict(X[1500:])[:, 0], Y[1500:]) < 1.15 * clean_error


@pytest.mark.parametrize("as_text", [True, False])
def test_a_column_that_is_the_group_is_learned_as_in_plain(as_text):
    shop = np.random.default_rng(0).integers(100, size=len(X))
    frame, y = pd.DataFrame({"shop": shop, "x": X[:, 0]}), np.sin(7 * shop) + X[:, 0]
    frame = frame.astype({"shop": "category"}) if as_text else frame
    with pytest.warns(UserWarning, match="'shop' is also the `group`"):
        model = hgb.Booster().fit(frame, y, group=shop)
    np.testing.assert_array_equal(model.predict(frame), plain().fit(frame, y).predict(frame))


def test_counts_of_each_combination_are_learned():
    chance = np.random.default_rng(0).uniform(0.05, 0.95, 100)
    frame = pd.DataFrame({"shop": [f"s{at}" for at in range(100)] * 2})
    y, counts = np.repeat([0, 1], 100), np.rint(1000 * np.r_[1 - chance, chance])
    model = hgb.Booster().fit(frame, y, sample_weight=counts)
    np.testing.assert_allclose(model.predict_proba(frame[:100])[:, 1], chance, atol=0.01)


def test_a_single_positive_gives_no_more_certainty_than_plain():
    labels = np.arange(200) == 7
    expected = plain("log_loss").fit(X[:200], labels).predict_proba(X)
    np.testing.assert_array_equal(hgb.Booster().fit(X[:200], labels).predict_proba(X), expected)


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("metric", ["accuracy", ["auc", "log_loss"], lambda y, chances: float(chances.mean())])
def test_a_metric_is_measured_and_changes_nothing(metric, watched):
    labels = Y > 20
    rows = {"data": X[:600], "y": labels[:600], "eval_set": (X[600:900], labels[600:900]) if watched else None}
    model = hgb.Booster(metric=metric, **QUICK).fit(**rows)
    np.testing.assert_array_equal(model.predict_proba(X), hgb.Booster(**QUICK).fit(**rows).predict_proba(X))
    assert len(model.history_["eval_0" if watched else "validation"]) == 2


def test_none_means_no_pairs():
    y = X[:800, 0] - X[:800, 1]
    assert hgb.Booster(n_models=1, learning_rate=0.2).fit(X[:800], y).params_["number_pairs"]
    estimator = HGBRegressor(n_models=1, learning_rate=0.2, number_pairs=None).fit(X[:800], y)
    assert estimator.booster_.params_["number_pairs"] is None


@pytest.mark.parametrize(
    "params",
    [
        {"keep_levels": False, "target_statistics": False},
        {"skip_outliers": True, "objective": "huber"},
        {"output_rates": [1, 0.5]},
        {"output_rates": 0.5},
    ],
)
def test_parameters_that_cannot_take_effect(params):
    with pytest.raises(hgb.InputError, match=next(iter(params))):
        hgb.Booster(**params).fit(X, Y)
