"""The kernels on points agree with SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern

from hgb.binning import row_geometry

RNG = np.random.default_rng(0)
STORED, POINTS = RNG.normal(size=(5, 700)).astype(np.float32), RNG.normal(size=(5, 301)).astype(np.float32)
TARGETS = RNG.normal(size=(2, 700)).astype(np.float32)


def test_kernel_sums_are_those_of_the_matern_kernel():
    expected = TARGETS @ Matern(np.sqrt(3), nu=1.5)(STORED.T, POINTS.T)
    np.testing.assert_allclose(row_geometry.kernel_sums(STORED, TARGETS, POINTS), expected, atol=1e-4)


@pytest.mark.parametrize("apart", [False, True])
def test_neighbour_means_are_those_of_a_full_sort(apart):
    ids, distances = (np.arange(700) % 3, np.arange(301) % 4), cdist(POINTS.T, STORED.T)
    if apart:
        distances[ids[1][:, None] == ids[0]] = np.inf
    order = np.argsort(distances, axis=1)
    values = np.array([np.take_along_axis(distances, order, axis=1), *TARGETS[:, order]])
    expected = np.vstack([values[:, :, :count].mean(axis=2) for count in row_geometry.NEIGHBOUR_COUNTS])
    found = row_geometry.neighbour_means(STORED, TARGETS, POINTS, ids if apart else None)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_mean_of_more_neighbours_than_there_are_is_missing():
    found = row_geometry.neighbour_means(STORED[:, :7], TARGETS[:1, :7], POINTS)
    assert np.isnan(found).all(axis=1).tolist() == [False] * 4 + [True] * 2
