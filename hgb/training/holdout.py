"""Choosing rows to hold out."""

import numpy as np

from hgb.runtime.random import uniforms
from hgb.training.problem import Problem


def positions(rows: int, seed: int, strata: np.ndarray | None = None, group: np.ndarray | None = None) -> np.ndarray:
    """A number in [0, 1) for each row, spread evenly within each stratum and shared by the rows of a group.

    The rows within any interval of these numbers are therefore a fair sample of about that share.
    """
    if group is not None:
        _, firsts, codes = np.unique(group, return_index=True, return_inverse=True)
        return positions(len(firsts), seed, None if strata is None else strata[firsts])[codes]
    draws = uniforms(seed, 0, rows).astype(np.float64)
    strata = np.zeros(rows, np.int64) if strata is None else strata
    keys = np.sort(strata << 53 | (draws * 2**22).astype(np.int64) << 31 | np.arange(rows))  # faster than argsort
    order, sorted_strata, sizes = keys & 2**31 - 1, keys >> 53, np.bincount(strata)
    ranks = np.arange(rows) - (np.cumsum(sizes) - sizes)[sorted_strata]
    draws[order] = (ranks + uniforms(seed, 1, len(sizes))[sorted_strata]) / sizes[sorted_strata]
    return draws


def strata_of(problem: Problem) -> np.ndarray | None:
    """Each row's class, or in survival whether it had its event."""
    y = problem.train.labels.y
    if problem.loss.kind(problem.outputs) == "survival":
        return y[:, 1].astype(np.int64)
    return None if problem.classes is None else y.astype(np.int64)


def training_masks(problem: Problem, seed: int, share: float, folds: int) -> list[np.ndarray]:
    """Up to `folds` masks that each hold out a different `share` of the rows. Too few rows give none.

    No group straddles a split, and every class stays among the training rows.
    """
    strata, kin = strata_of(problem), problem.kin
    places, masks = positions(problem.bins.rows, seed, strata, kin), []
    for fold in range(folds):
        training = (places < fold * share) | (places >= (fold + 1) * share)
        if strata is not None:
            lost = ~np.bincount(strata, training).astype(bool)[strata]
            training |= lost if kin is None else np.isin(kin, kin[lost])
        if training.any() and not training.all():
            masks.append(training)
    return masks
