"""More than 255 bins for a column."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hgb
from tests.reference import plain

RNG = np.random.default_rng(0)
CODES = RNG.permutation(np.arange(3000) % 1000)
SPIKE = (CODES == 501) * 1.0
EXACT = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "min_samples_leaf": 1, "max_leaves": 3}
KINDS = {
    "floats": CODES[:, None] / 7,
    "huge integers": CODES[:, None] + 2**60,
    "sparse": sparse.csr_array(np.column_stack([CODES, np.zeros((3000, 9))])),
    "dates": pd.DataFrame({"when": np.datetime64("2024-01-01T00", "us") + CODES.astype("m8[s]")}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_of_a_thousand_values_can_be_singled_out(kind):
    X = KINDS[kind]
    fine, coarse = (plain("squared_error", max_bins=bins, **EXACT).fit(X, SPIKE).predict(X) for bins in (1000, 255))
    np.testing.assert_allclose(fine, SPIKE, atol=1e-6)
    assert coarse.max() < 0.5


@pytest.mark.parametrize("bins", [256, 700, 4095])
def test_a_column_has_as_many_bins_as_asked_for_and_they_fit_bytes(bins, tmp_path):
    x = RNG.normal(size=(9000, 1))
    hgb.Dataset(x, x[:, 0], max_bins=bins).save(tmp_path / "bins")
    dataset = hgb.Dataset.load(tmp_path / "bins")
    edges = np.unique(np.concatenate([feature.edges for feature in dataset.features]))
    assert len(edges) == bins - 1 and dataset.bins.columns.dtype == np.uint8
    assert np.bincount(np.searchsorted(edges, x[:, 0])).max() <= 2 * 9000 / bins + 1


def test_fine_columns_leaves_the_others_as_they_were():
    X = np.column_stack([CODES, np.zeros(3000)])
    booster = plain("squared_error", fine_columns=["x0"], max_bins=32, **EXACT)
    assert booster.fit(X, SPIKE).predict(X).max() > 0.99
    assert booster.fit(X[:, ::-1], SPIKE).predict(X[:, ::-1]).max() < 0.5


def test_a_monotone_constraint_holds_in_every_fine_bin():
    x = np.sort(RNG.random(3000))[:, None]
    model = plain(max_bins=2000, monotone_constraints=[1], n_estimators=20).fit(x, x[:, 0] + RNG.normal(size=3000) / 9)
    assert len(model.model_.features) > 4 and np.diff(model.predict(x)).min() >= 0


def test_the_trials_give_fine_bins_only_to_a_column_whose_detail_matters():
    X = RNG.random((8000, 3))
    y = X[:, 1] + 30 * (abs(X[:, 0] - 0.4) < 0.002) + RNG.normal(size=8000) / 10
    chosen = hgb.Booster(n_models=1, number_pairs=None, projections=None, max_leaves=8).fit(X, y).params_
    assert chosen["fine_columns"] == ["x0"]
