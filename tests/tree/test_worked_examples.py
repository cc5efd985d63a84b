import numpy as np
import pytest

from tests.reference import plain

DOSE, EFFECT = np.array([[5], [7], [10], [12], [13], [20]]), np.array([-4.0, -3, 5, 6, 6, -2])


def dose_tree(dose=DOSE, **params):
    params = {"n_estimators": 1, "max_leaves": 2, "min_samples_leaf": 1, "base_score": 0.5, "reg_lambda": 0} | params
    return plain("squared_error", **params).fit(dose, EFFECT).trees_to_frame()


def test_dose_splits_at_the_best_threshold():
    nodes = dose_tree()
    assert nodes.threshold[0] == 8.5
    assert (nodes.similarity[0], nodes.gain[0]) == pytest.approx((4.167, 70.083), abs=5e-4)
    assert nodes.value[1:].tolist() == [-4, 3.25]
    assert nodes["count"].tolist() == nodes.hessian.tolist() == [6, 2, 4]
    assert nodes.feature.isna().tolist() == [False, True, True]


@pytest.mark.parametrize(("threshold", "gain"), [(6, 34.133), (8.5, 70.083), (11, 24), (12.5, 1.333), (16.5, 13.333)])
def test_gain_of_each_dose_threshold(threshold, gain):
    assert dose_tree(threshold < DOSE).gain[0] == pytest.approx(gain, abs=5e-4)


def test_lambda_shrinks_the_gain():
    assert dose_tree(reg_lambda=1).gain[0] == pytest.approx(51.562, abs=1e-3)


@pytest.mark.parametrize(("gamma", "nodes"), [(70, 3), (70.1, 1)])
def test_gamma_prunes(gamma, nodes):
    assert len(dose_tree(gamma=gamma)) == nodes


def test_height_predicts_weight():
    x, y = np.array([[1.60], [1.73], [1.80], [1.75], [1.63]]), [54, 80, 86, 72, 58]
    model = plain("squared_error", n_estimators=1, max_leaves=4, min_samples_leaf=1, reg_lambda=0).fit(x, y)
    assert model.predict(x) == pytest.approx([68.6, 71, 71.6, 70.2, 68.6])
