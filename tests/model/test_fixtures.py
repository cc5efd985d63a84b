"""Files of every released format open, and predict what they did when they were saved. Never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pytest

import hgb
from hgb.dataset import file_format
from hgb.model.serialization import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"


def test_every_version_has_fixtures():
    assert {path.parent.name for path in FIXTURES.glob("*/*.hgb")} == {f"v{n + 1}" for n in range(FORMAT.version)}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.hgb")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_model_still_predicts_the_same(path):
    model = hgb.load(path)
    predict = model.predict_proba if hasattr(model, "classes_") else model.predict
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    np.testing.assert_allclose(predict(path.with_name("rows.csv")), expected, rtol=1e-12)
    assert model.importance().sum() > 0


@pytest.mark.parametrize("version", range(1, file_format.FORMAT.version + 1))
def test_a_saved_dataset_still_trains_the_same(version):
    rows, booster = FIXTURES / "v1" / "rows.csv", hgb.Booster(preset="plain", n_estimators=3, min_samples_leaf=2)
    predicted = booster.fit(hgb.Dataset.load(FIXTURES / "datasets" / f"v{version}.bins")).predict(rows)
    np.testing.assert_array_equal(predicted, booster.fit(rows, np.arange(len(predicted)) / 7).predict(rows))


def test_a_saved_dataset_of_text_still_trains_the_same():
    rows, booster = FIXTURES / "datasets" / "v3-text.csv", hgb.Booster(preset="plain", n_estimators=3)
    predicted = booster.fit(hgb.Dataset.load(rows.with_suffix(".bins"))).predict_proba(rows)
    assert "text_score" in {feature.kind for feature in booster.model_.features}
    np.testing.assert_array_equal(predicted, booster.fit(rows, target="y").predict_proba(rows))
