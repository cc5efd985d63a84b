"""Kernel ridge regression on a few hundred stored rows (the Nyström method), for each fold and for all rows."""

import numpy as np

from hgb.binning.row_geometry import similarities
from hgb.training.feature_engineering.point_sample import PointSample
from hgb.training.feature_engineering.projections import best_penalty

SAMPLED_ROWS = 16_000
FOLDS = 8
_STORED_ROWS = 512
_PENALTIES = 10.0 ** np.arange(-3, 1.5, 0.5)
_SMALLEST_EIGENVALUE = 1e-6  # of the largest; float32 similarities tell no less


def fit_kernel_ridge(sample: PointSample, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stored points, and their weights as (folds + 1, channels, stored rows). `folds` has each row's.

    A fold's weights come from the other folds, and the last from all.
    """
    stored = sample.points[:, :_STORED_ROWS].copy()
    spectrum, axes = np.linalg.eigh(similarities(stored, stored).astype(np.float64))
    kept = spectrum > _SMALLEST_EIGENVALUE * spectrum[-1]
    whitening = axes[:, kept] / np.sqrt(spectrum[kept])
    grams, sums = [], []
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        roots = np.sqrt(sample.weight[rows])
        basis = whitening.T @ similarities(stored, sample.points[:, rows]) * roots
        grams.append(basis @ basis.T)
        sums.append(basis @ (sample.targets[:, rows] * roots).T)
    gram, total = sum(grams[1:], grams[0]), sum(sums[1:], sums[0])
    spectrum, axes = np.linalg.eigh(gram)
    squares = (sample.targets**2 @ sample.weight).sum()
    penalty = best_penalty(spectrum, total.T @ axes, squares, len(folds), _PENALTIES) * np.eye(len(gram))
    parts = zip([*grams, 0], [*sums, 0], strict=True)
    weights = [(whitening @ np.linalg.solve(gram - own + penalty, total - own_sum)).T for own, own_sum in parts]
    return stored, np.array(weights, np.float32)
