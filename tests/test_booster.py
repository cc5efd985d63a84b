"""Awkward columns, categories, targets and weights, from `fit` to `predict`."""

import numpy as np
import pandas as pd
import pytest

import hgb
from tests.reference import mixed_frame, plain, table

FRAME, Y = mixed_frame()
same = np.testing.assert_array_equal


@pytest.fixture(params=["plain", "balanced"])
def booster(request):
    return hgb.Booster(preset=request.param, n_estimators=15)


@pytest.fixture
def model(booster):
    return booster.fit(FRAME, Y)


def test_columns_are_matched_by_name(model):
    same(model.predict(FRAME[FRAME.columns[::-1]].assign(extra="x")), model.predict(FRAME))
    assert model.feature_names_in_.tolist() == list(FRAME)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.drop(columns="town"), "town"),
        (FRAME.rename(columns={"size": "width"}), "size"),
        (pd.concat([FRAME, FRAME[["when"]]], axis=1), "when"),
        (np.zeros((3, 5)), "4 columns.*5"),
        (FRAME.assign(size="large"), "size"),
        (FRAME.assign(town=1.5), "town"),
    ],
)
def test_wrong_columns_are_named(model, data, message):
    with pytest.raises(hgb.InputError, match=message):
        model.predict(data)


def test_odd_names_survive_the_model_file(booster, tmp_path):
    frame = FRAME.set_axis(['price [€], "net"', "名前", "$array", "a\nb"], axis=1)
    booster.fit(frame, Y).save(tmp_path / "模型.hgb")
    loaded = hgb.load(tmp_path / "模型.hgb")
    assert loaded.feature_names_in_.tolist() == list(frame)
    same(loaded.predict(frame), booster.predict(frame))


def test_numbers_and_their_text_predict_alike(booster):
    frame = FRAME.assign(town=np.arange(len(Y)) % 7)
    booster.fit(frame.astype({"town": str}), Y + frame.town % 2)
    same(booster.predict(frame.astype({"size": str, "serial": str})), booster.predict(frame.astype({"town": str})))


@pytest.mark.parametrize(
    "values",
    [
        20240131 + np.arange(3),
        2**60 + np.arange(100),
        -(2**60) + np.arange(100),
        np.uint64(2**64 - 100) + np.arange(100, dtype=np.uint64),
        np.datetime64("2024-01-31T12:00:00") + np.arange(100),
        1 + np.arange(10) * 2.0**-52,
        np.array([-np.inf, -1.7e308, 0, 5e-324, 1.7e308, np.inf]),
    ],
    ids=lambda values: str(values[0]),
)
def test_close_and_extreme_values_are_separable(values, tmp_path):
    frame, y = pd.DataFrame({"x": values}), np.arange(len(values)) * 1.0
    exact = {"n_estimators": 1, "learning_rate": 1, "max_leaves": None, "min_samples_leaf": 1, "reg_lambda": 0}
    plain("squared_error", **exact).fit(frame, y).save(tmp_path / "model.hgb")
    model = hgb.load(tmp_path / "model.hgb")
    np.testing.assert_allclose(model.predict(frame), y, atol=1e-5)
    thresholds = sorted(model.trees_to_frame().threshold.dropna())
    assert [(frame.x <= threshold).sum() for threshold in thresholds] == list(range(1, len(values)))


def test_levels_are_matched_by_value(model):
    recoded = FRAME.assign(town=pd.Categorical(FRAME.town, ["other", *sorted(FRAME.town.dropna().unique())[::-1]]))
    same(model.predict(recoded), model.predict(FRAME))
    few = FRAME.town.isin(["town 7", "town 11"])
    same(model.predict(FRAME[few].astype({"town": "category"})), model.predict(FRAME)[few])


def test_missing_is_a_level_and_unseen_is_none_of_the_levels():
    towns = pd.DataFrame({"town": ["a"] * 50 + [None] * 60 + ["b"] * 200 + ["c"] * 50})
    y = np.repeat([1.5, 5.5, 0.5, -4.5], [50, 60, 200, 50])
    model = plain(n_estimators=40, learning_rate=0.5, category_smoothing=0).fit(towns, y)
    missing, *unseen = model.predict(pd.DataFrame({"town": [None, "", "A", "aa", "z"]}).drop(index=1))
    assert missing == pytest.approx(5.5, abs=0.01)
    assert unseen[0] == unseen[1] == unseen[2] == pytest.approx(0.5, abs=1.1)


@pytest.mark.parametrize("levels", [None, 5_000])
@pytest.mark.parametrize("preset", ["plain", "balanced"])
def test_a_column_of_ids_or_noise_barely_matters(preset, levels):
    x, y = table(0, 20_000)
    rng = np.random.default_rng(0)
    y += rng.normal(size=len(y))
    noise = np.arange(len(y)) if levels is None else rng.integers(0, levels, len(y))
    clean = pd.DataFrame(x).add_prefix("x")
    errors = [
        np.mean((hgb.Booster(preset=preset).fit(frame[:14_000], y[:14_000]).predict(frame[14_000:]) - y[14_000:]) ** 2)
        for frame in (clean, clean.assign(noise=[f"n{code}" for code in noise]))
    ]
    assert errors[1] < 1.02 * errors[0]


def test_codes_that_look_like_numbers_or_gaps_stay_text(tmp_path):
    path = tmp_path / "codes.csv"
    path.write_text("code,country,y\n" + "006000,NA,1.5\n6000,NA,2.5\n006000,,3.5\n6000,FR,4.5\n" * 30)
    model = plain(learning_rate=0.5).fit(path, target="y")
    assert model.predict(path)[:4] == pytest.approx([1.5, 2.5, 3.5, 4.5], abs=0.01)


def spoiled(value, base=Y):
    return np.where(np.isin(np.arange(len(Y)), [7, 9]), value, base)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": spoiled(np.nan)}, r"\b2\b.*row 7"),
        ({"y": spoiled(np.inf)}, r"\b2\b.*row 7"),
        ({"sample_weight": spoiled(np.nan, 1)}, r"\b2\b.*row 7"),
        ({"sample_weight": spoiled(np.inf, 1)}, r"\b2\b.*row 7"),
        ({"sample_weight": spoiled(-1, 1)}, r"\b2\b.*row 7"),
        ({"sample_weight": 0 * Y}, "weight"),
        ({"y": ["a"] * len(Y)}, "class"),
        ({"y": np.ones(len(Y), int)}, "class|same"),
        ({"y": Y > 1, "sample_weight": Y > 1}, "class"),
        ({"data": FRAME[:0], "y": Y[:0]}, "0 rows"),
        ({"y": Y[1:]}, "599.*600|600.*599"),
        ({"y": pd.Series(Y)[::-1]}, "index"),
        ({"y": np.arange(len(Y)) % 5}, "log_loss.*squared_error"),
    ],
)
def test_bad_targets_and_weights_are_refused(booster, arguments, message):
    with pytest.raises(hgb.InputError, match=message):
        booster.fit(**{"data": FRAME, "y": Y} | arguments)


@pytest.mark.parametrize("labels", [[1, 2], [0, 2], [-1.0, 1.0], [False, True], ["no", "yes"], [2**60, 2**60 + 1]])
def test_predict_returns_the_labels_that_it_was_given(booster, labels, tmp_path):
    y = np.array(labels)[(FRAME.serial > 2**60 + 20) * 1]
    booster.fit(FRAME, y).save(tmp_path / "model.hgb")
    loaded = hgb.load(tmp_path / "model.hgb")
    assert repr(loaded.predict(FRAME).tolist()) == repr(y.tolist())
    assert loaded.classes_.tolist() == labels


@pytest.mark.parametrize("preset", ["plain", "balanced"])
def test_a_class_with_one_row(preset):
    y = np.array(["rare", *np.where(Y[1:] > 1, "high", "low")])
    model = hgb.Booster(preset=preset).fit(FRAME, y)
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert (model.predict(FRAME) == y).mean() > 0.9


def test_tiny_weights_learn_as_weights_of_one(model):
    expected = model.predict(FRAME)
    weighted = model.fit(FRAME, Y, sample_weight=np.full(len(Y), 1 / len(Y)))
    np.testing.assert_allclose(weighted.predict(FRAME), expected, atol=1e-6)


def test_whole_weights_act_as_repeats():
    repeats = np.random.default_rng(0).integers(1, 5, len(Y))
    repeated = plain(n_estimators=10).fit(FRAME.loc[FRAME.index.repeat(repeats)], Y.repeat(repeats))
    weighted = plain(n_estimators=10).fit(FRAME, Y, sample_weight=repeats)
    np.testing.assert_allclose(weighted.predict(FRAME), repeated.predict(FRAME), atol=1e-5)


def test_rows_of_weight_zero_are_as_if_dropped(model):
    expected, absurd = model.predict(FRAME), FRAME.assign(size=FRAME["size"] * 1e20, town="nowhere", serial=-5)
    model.fit(pd.concat([absurd, FRAME]), np.append(Y * 1e9, Y), sample_weight=np.repeat([0, 1], len(Y)))
    same(model.predict(FRAME), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learning_rat": 0.1}, "learning_rate"),
        ({"num_leaves": 8}, "max_leaves"),
        ({"eta": 0.1}, "learning_rate"),
        ({"l2_leaf_reg": 3}, "reg_lambda"),
        ({"cat_features": ["town"]}, "categorical"),
        ({"max_bins": 4096}, "max_bins.*4,095"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"n_estimators": True}, "n_estimators"),
    ],
)
def test_bad_parameters_are_refused_with_advice(params, message):
    with pytest.raises(hgb.InputError, match=message):
        hgb.Booster(**params)


def test_misuse_has_a_clear_error(model):
    with pytest.raises(hgb.InputError, match="fit first"):
        hgb.Booster().predict(FRAME)
    with pytest.raises(hgb.InputError, match="no probabilities"):
        model.predict_proba(FRAME)
    for rounds in -1, 16, 1.5:
        with pytest.raises(hgb.InputError, match="rounds"):
            model.predict(FRAME, rounds=rounds)
    assert not hasattr(model, "classes_")
