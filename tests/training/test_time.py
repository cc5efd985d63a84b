"""`time`: later rows are held out, statistics look back, and a trend goes on."""

import warnings

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hgb
from hgb.estimators import HGBRegressor
from hgb.training.auto import planning

START = pd.Timestamp("2015-01-01")
QUICK = {"n_estimators": 30, "learning_rate": 0.2}


def sales(days=1500, slope=0.01, seed=0, rows=3000):
    rng = np.random.default_rng(seed)
    day = np.sort(rng.integers(days, size=rows))
    X = pd.DataFrame({"date": START + pd.to_timedelta(day, "D"), "x": rng.normal(size=rows)})
    X["shop"] = rng.choice(["north", "south"], rows)
    slopes = np.where(X["shop"] == "north", *np.broadcast_to(slope, 2))
    return X, (slopes * day + X["x"] + rng.normal(0, 0.5, rows)).to_numpy()


def rmse(model, X, y):
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def forecast(model):
    return min(model.history_["validation"]["rmse"])


@pytest.fixture(scope="module")
def trending():
    X, y = sales()
    return hgb.Booster().fit(X[:2250], y[:2250], time="date"), X[2250:], y[2250:]


def test_a_trend_is_followed_past_the_last_row(trending):
    model, X, y = trending
    assert rmse(model, X, y) < 0.6  # trees alone have 2.2
    assert forecast(model) == pytest.approx(rmse(model, X, y), rel=0.15)
    assert "on later spans of 'date'" in str(model.summary())


def test_a_trend_is_explained_saved_and_repeated(trending, tmp_path):
    model, X, _ = trending
    expected = model.predict(X)
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, expected, atol=1e-9)
    np.testing.assert_allclose(model.shap_interaction_values(X[:9]).sum(axis=2), model.shap_values(X[:9]), atol=1e-9)
    np.testing.assert_allclose(list(model.staged_predict(X))[-1], expected)
    model.save(tmp_path / "model.hgb")
    np.testing.assert_array_equal(hgb.load(tmp_path / "model.hgb").predict(X), expected)
    earlier, y = sales()
    np.testing.assert_array_equal(
        hgb.Booster(**model.params_).fit(earlier[:2250], y[:2250], time="date").predict(X), expected
    )
    with pytest.raises(hgb.InputError, match="trend=None"):
        model.export(tmp_path / "model.onnx", "onnx", transformed=True)


def test_a_trend_ends_and_a_missing_date_has_none(trending):
    model, X, _ = trending
    dates = np.array(["2060-01-01", "9999-12-31", "NaT"], "M8[us]")
    far, farther, undated = model.predict(X.iloc[[0, 0, 0]].assign(date=dates))
    assert far == pytest.approx(farther, abs=0.5) and 0 < undated < 12


def test_each_level_can_have_its_own_trend():
    X, y = sales(slope=(0.01, -0.01))
    assert rmse(hgb.Booster().fit(X[:2250], y[:2250], time="date"), X[2250:], y[2250:]) < 0.7


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "poisson", "log_loss"])
def test_the_slope_is_on_the_scale_of_the_raw_scores(objective):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 100, 20_000)
    score = 0.03 * t - 1
    draws = {"poisson": rng.poisson(np.exp(score)), "log_loss": score > rng.logistic(size=len(t))}
    model = hgb.Booster(objective, "plain", n_estimators=1, trend="t")
    model.fit(pd.DataFrame({"t": t}), draws.get(objective, score + rng.normal(size=len(t))))
    assert np.diff(model.decision_function({"t": [150, 250]})) == pytest.approx(3, rel=0.06)


def test_a_season_is_no_trend():
    X, y = sales(days=150, slope=0)
    y = y + 10 * np.sin((X["date"] - START).dt.days.to_numpy() / 365 * 2 * np.pi)
    assert not hgb.Booster().fit(X, y, time="date").params_.get("trend")


def test_the_validation_loss_is_not_flattered_by_neighbours_in_time():
    X, y = sales(days=400, slope=0, rows=4000)
    y = y + np.random.default_rng(1).normal(0, 2, 100)[(X["date"] - START).dt.days // 4]
    model = hgb.Booster(preset="fast").fit(X[:3000], y[:3000], time="date")
    assert forecast(model) == pytest.approx(rmse(model, X[3000:], y[3000:]), rel=0.25)
    assert forecast(hgb.Booster(preset="fast").fit(X[:3000], y[:3000])) < 0.6 * forecast(model)


def test_target_statistics_look_only_back():
    """A visitor's rows are all of one day, so earlier rows say nothing of later ones."""
    day = np.arange(3000) // 10
    X, y = pd.DataFrame({"visitor": [f"v{own}" for own in day]}), np.random.default_rng(0).normal(size=300)[day]
    settings = {"keep_levels": False, **QUICK}
    assert rmse(hgb.Booster(**settings).fit(X, y), X, y) < 0.5
    assert hgb.Booster(**settings).fit(X, y, time=day).predict(X).std() < 1e-6


def test_the_days_between_two_dates_are_a_feature():
    X, _ = sales()
    wait = np.random.default_rng(0).integers(30, size=len(X))
    X["shipped"] = X["date"] + pd.to_timedelta(wait, "D")
    assert rmse(hgb.Booster(**QUICK).fit(X[:2250], wait[:2250] * 1.0, time="date"), X[2250:], wait[2250:]) < 1


def test_later_dates_give_one_notice_without_time():
    X, y = sales()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        hgb.Booster(**QUICK).fit(X[:2250], y[:2250], time="date").predict(X[2250:])
        hgb.Booster(**QUICK).fit(X[::2], y[::2]).predict(X[1::2])
        assert not caught
        model = HGBRegressor(**QUICK).fit(X[:2250], y[:2250])
        model.predict(X[2250:])
        model.booster_.predict(X[2250:])
    assert ["time='date'" in str(own.message) for own in caught] == [True]


def test_every_interface_trains_the_same_model(tmp_path):
    from hgb.cli import app

    X, y = sales(rows=800)
    X.assign(y=y).to_parquet(path := tmp_path / "rows.parquet")
    expected = hgb.Booster(preset="fast").fit(X, y, time="date").predict(X)
    np.testing.assert_array_equal(HGBRegressor(preset="fast").fit(X, y, time="date").predict(X), expected)
    np.testing.assert_array_equal(hgb.cv(X, y, time="date", folds=2, preset="fast").model.predict(X), expected)
    command = ["train", path, "--target", "y", "--time", "date", "--preset", "fast", "-o", tmp_path / "model.hgb"]
    assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
    np.testing.assert_array_equal(hgb.load(tmp_path / "model.hgb").predict(X), expected)


def test_tune_trains_its_folds_on_their_latest_rows_too(monkeypatch):
    monkeypatch.setattr("hgb.model_selection.fold_trainer.quick_plan", lambda *_: pytest.fail("it holds them out"))
    assert hgb.tune(*sales(rows=300), time="date", folds=1, n_trials=1, max_depth=2)["max_depth"] == 2


def test_rows_in_pages_give_the_same_model(monkeypatch):
    X, y = sales(rows=20_000)
    X["shop"] += (np.arange(len(X)) % 100).astype(str)
    booster = hgb.Booster(trend=["date", "shop"], early_stopping_rounds=3, **QUICK)
    expected = booster.fit(X, y, time="date").predict(X)
    monkeypatch.setattr("hgb.training.memory_plan._stays_in_memory", lambda *_: False)
    np.testing.assert_array_equal(booster.set_params(memory_limit="10MB").fit(X, y, time="date").predict(X), expected)


def test_a_large_table_learns_from_its_latest_rows(monkeypatch):
    monkeypatch.setattr(planning, "LARGE_ROWS", 2000)
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 1500)
    X, y = sales()
    model = hgb.Booster().fit(X[:2250], y[:2250], time="date")
    assert "early_stopping_rounds" not in model.params_ and rmse(model, X[2250:], y[2250:]) < 0.65


def test_a_class_that_only_comes_late_is_learned():
    X, _ = sales(rows=600)
    y = np.where((np.arange(600) > 560) & (X["shop"] == "north"), "new", np.where(X["x"] > 0, "high", "low"))
    assert np.mean(hgb.Booster(preset="fast").fit(X, y, time="date").predict(X) == y) > 0.97


@pytest.mark.parametrize(
    ("time", "message"),
    [("shop", "dates or numbers"), ("day", "no column 'day'"), (np.ones(100), "same in every row"), (np.ones(9), "9")],
)
def test_a_wrong_time_is_refused(time, message):
    with pytest.raises(hgb.InputError, match=message):
        hgb.Booster().fit(*sales(rows=100), time=time)
