"""Text columns: what is taken for one, what is learned from it, and that nothing leaks."""

import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import hgb
from hgb.binning.text_features import TextScore
from hgb.dataset import labelled_table
from hgb.estimators import RandomForestClassifier

LATIN = list("bcdfghjklmnprstvwz")
QUICK = {"n_estimators": 30, "learning_rate": 0.2}


def reviews(rows, seed=0, letters=LATIN, gap=" ", length=14, good="superb", bad="dreadful"):
    """Each has one word that tells the label in nine rows of ten."""
    rng = np.random.default_rng(seed)
    filler = ["".join(word) for word in np.random.default_rng(0).choice(letters, (400, 4))]
    y, words = rng.integers(2, size=rows), rng.choice(filler, (rows, length)).astype(object)
    words[np.arange(rows), rng.integers(length, size=rows)] = np.where(y ^ (rng.random(rows) < 0.1), good, bad)
    return pd.DataFrame({"review": list(map(gap.join, words)), "x": rng.normal(size=rows)}), y


def auc(model, X, y):
    return roc_auc_score(y, model.predict_proba(X)[:, 1])


def kinds(X, **options):
    return [spec.shown_kind for spec in hgb.Dataset(X, np.arange(len(X)), **options).schema.columns]


@pytest.fixture(scope="module")
def model():
    return hgb.Booster().fit(*reviews(1500))


def test_words_are_learned_and_the_validation_loss_is_honest(model):
    X, y = reviews(3000, 1)
    assert auc(model, X, y) > 0.87
    assert min(model.history_["validation"]["log_loss"]) == pytest.approx(log_loss(y, model.predict_proba(X)), abs=0.05)


@pytest.mark.parametrize(
    "script",
    [
        {"letters": list("бвгджзклмнпрст"), "good": "отлично", "bad": "ужасно"},
        {"letters": list("的一是在了有和人这中大为上个国我"), "gap": "", "good": "喜欢", "bad": "讨厌"},
        {"letters": list("กขคงจฉชซญดตถทน"), "gap": "", "good": "ยอดเยี่ยม", "bad": "แย่มาก"},
        {"gap": "|", "length": 3},
    ],
    ids=["russian", "chinese", "thai", "tags"],
)
def test_any_script(script):
    assert auc(hgb.Booster(**QUICK).fit(*reviews(1200, **script)), *reviews(1000, 1, **script)) > 0.85


def test_an_unseen_word_counts_by_its_parts():
    def names(seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=1000)
        return {"name": ["".join(rng.choice(LATIN, 6)) + ("sson", "ova")[label] for label in y]}, y

    assert auc(hgb.Booster(column_types={"name": "text"}, **QUICK).fit(*names(0)), *names(1)) > 0.99


def test_what_is_taken_for_text():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "prose": reviews(300)[0]["review"],
            "title": reviews(300, length=2)[0]["review"],
            "answer": rng.choice(reviews(5)[0]["review"], 300),
            "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(300)],
            "hash": [rng.bytes(32).hex() for _ in range(300)],
            "user": [f"web user {number}" for number in range(300)],
        }
    )
    assert kinds(X) == ["text", "text", *["category"] * 4]
    overruled = {"prose": "category", "title": "category", "hash": "text"}
    assert kinds(X, column_types=overruled) == [*["category"] * 4, "text", "category"]


def test_words_that_say_nothing_get_no_feature():
    X, _ = reviews(1500)
    model = hgb.Booster(**QUICK).fit(X, X["x"] + np.random.default_rng(5).normal(size=len(X)))
    assert {feature.kind for feature in model.model_.features} <= {"number", "text_length"}


def test_copies_of_a_row_do_not_give_its_target_away():
    X, _ = reviews(500)
    y = np.random.default_rng(7).integers(2, size=500)
    model = hgb.Booster(**QUICK).fit(pd.concat([X] * 3, ignore_index=True), np.tile(y, 3))
    assert not any(isinstance(feature, TextScore) for feature in model.model_.features)


def test_held_out_targets_have_no_say():
    X, y = reviews(900)
    folds = [(np.arange(600), np.arange(600, 900))]
    runs = [hgb.cv(X, own, folds=folds, **QUICK) for own in (y, np.r_[y[:600], 1 - y[600:]])]
    np.testing.assert_array_equal(*(run.model.predict_proba(X) for run in runs))


def test_a_text_is_one_column_in_explanations(model):
    X, _ = reviews(50, 1)
    values = model.shap_values(X)
    assert values.shape == (50, 2)
    np.testing.assert_allclose(values.sum(axis=1) + model.expected_value_, model.decision_function(X), atol=1e-9)
    assert model.importance().idxmax() == "review"
    summary = str(model.summary())
    assert "1 text" in summary and "raise: superb" in summary and "lower: dreadful" in summary


def test_rows_predict_alike_alone_from_a_file_and_after_saving(model, tmp_path):
    X, _ = reviews(40, 1)
    X.loc[:3, "review"] = [None, "NA", "...", "entirely unknown"]
    expected = model.predict_proba(X)
    X.to_csv(tmp_path / "rows.csv", index=False)
    model.save(tmp_path / "model.hgb")
    for own in hgb.load(tmp_path / "model.hgb"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(own.predict_proba(tmp_path / "rows.csv"), expected)
    np.testing.assert_array_equal(np.vstack([model.predict_proba(X[at : at + 1]) for at in range(6)]), expected[:6])
    np.testing.assert_array_equal(model.predict_proba(X.assign(review=None)[1:2]), expected[1:2])
    assert model.predict_proba(X[:0]).shape == (0, 2)


def test_pages_and_a_saved_dataset_give_the_same_model(tmp_path, monkeypatch):
    X, y = reviews(3000)
    X.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    expected = hgb.Booster(**QUICK).fit(path, target="y").predict_proba(X)
    monkeypatch.setattr(labelled_table, "STREAMED_BYTES", 0)
    monkeypatch.setattr("hgb.dataset.ingest._PAGE_TEXT", 1000)
    dataset = hgb.Dataset(path, target="y")
    assert len(dataset.paged.partitions.map(lambda page: page.rows)) > 2
    dataset.save(tmp_path / "rows.bins")
    np.testing.assert_array_equal(hgb.Booster(**QUICK).fit(dataset).predict_proba(X), expected)
    monkeypatch.setattr("hgb.training.memory_plan._stays_in_memory", lambda *_: False)
    loaded = hgb.Dataset.load(tmp_path / "rows.bins")
    np.testing.assert_array_equal(hgb.Booster(**QUICK).fit(loaded).predict_proba(X), expected)


def test_many_classes_each_get_a_score():
    X, _ = reviews(2400)
    y = np.arange(len(X)) % 12
    X["review"] += [f" topic{'abcdefghijkl'[label] * 3}" for label in y]
    assert np.mean(hgb.Booster("log_loss", **QUICK).fit(X[:1800], y[:1800]).predict(X[1800:]) == y[1800:]) > 0.97


def test_text_features_can_be_left_out():
    X, y = reviews(600)
    assert hgb.Booster(text_features=False, **QUICK).fit(X, y).importance()["review"] == 0
    with pytest.raises(hgb.InputError, match="text_features"):
        hgb.Booster(text_features=False, **QUICK).fit(X[["review"]], y)


def test_the_plain_preset_and_forests_learn_from_prose():
    for learner in hgb.Booster(preset="plain", **QUICK), RandomForestClassifier(30, random_state=0):
        assert auc(learner.fit(*reviews(1000)), *reviews(1000, 1)) > 0.85
