"""Ridge regression on TF-IDF, for several folds at once: each is a lane of the same sparse products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hgb.binning.text_terms import LANES, SparseRows, TfIdf

FOLDS = LANES - 1  # the last lane learns from all the rows
PENALTIES = 27.0, 9.0, 3.0, 1.0, 0.33, 0.11  # for rows of length 1
_STEPS = 5  # for each penalty, which starts from the solution for the one before
_SIGNIFICANT = 3.0  # standard errors by which the out-of-fold scores must follow the target


class Design(NamedTuple):
    """The matrix (rows, vocabulary)."""

    rows: SparseRows  # (rows, distinct texts)
    texts: TfIdf

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.rows.times(self.texts.times(weights))

    def transposed_times(self, by_row: np.ndarray) -> np.ndarray:
        weights = self.texts.transposed_times(self.rows.transposed_times(by_row))
        weights[-1] = 0  # of the tokens outside the vocabulary
        return weights


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second).astype(np.float64)


def _ratios(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(LANES), where=(above > 0) & (below > 0)).astype(np.float32)


def _correlation(scores: np.ndarray, target: np.ndarray, weight: np.ndarray) -> float:
    centred = scores - np.average(scores, weights=weight)
    spread = np.sqrt((weight * centred**2).sum() * (weight * target**2).sum())
    return float((weight * centred * target).sum() / spread) if spread else 0.0


def fit_ridge(
    design: Design, target: np.ndarray, weight: np.ndarray, folds: np.ndarray, check: Callable[[], None]
) -> np.ndarray | None:
    """The weights as (vocabulary, lanes), where lane k has not seen fold k. None if they predict nothing.

    The method is conjugate gradients. The weights are a sum of the rows, so every vector has an entry for each row.
    The penalty falls for as long as the out-of-fold scores improve. `target` has a mean of 0.
    """
    weights = (weight[:, None] * (folds[:, None] != np.arange(LANES))).astype(np.float32)
    # Each lane has its own mean, or a fold's scores would fall as its targets rise.
    targets = (target[:, None] - (weights * target[:, None]).sum(axis=0) / weights.sum(axis=0).clip(1e-30)).astype("f4")
    duals, scores = np.zeros_like(weights), np.zeros_like(weights)
    best, best_duals = -np.inf, duals
    for penalty in PENALTIES:
        check()
        residuals = weights * (targets - scores) - penalty * duals
        direction, moves, size = np.zeros_like(duals), np.zeros_like(duals), np.zeros(LANES)
        for _ in range(_STEPS):
            gradient_moves = design.times(design.transposed_times(residuals))
            previous, size = size, _dots(residuals, gradient_moves)
            for kept, new in (direction, residuals), (moves, gradient_moves):
                kept *= _ratios(size, previous)
                kept += new
            curvature = weights * moves + penalty * direction
            step = _ratios(size, _dots(moves, curvature))
            duals += step * direction
            scores += step * moves
            residuals -= step * curvature
        correlation = _correlation(scores[np.arange(len(folds)), folds], target, weight)
        if correlation <= best:
            break
        best, best_duals = correlation, duals.copy()
    is_significant = best * weight.sum() / np.sqrt((weight**2).sum()) > _SIGNIFICANT
    return design.transposed_times(best_duals) if is_significant else None
