"""Choosing rows to hold out."""

import numpy as np

from hgb.runtime.random import uniforms


def positions(rows: int, seed: int, strata: np.ndarray | None = None, group: np.ndarray | None = None) -> np.ndarray:
    """A number in [0, 1) for each row, spread evenly within each stratum and shared by the rows of a group.

    The rows within any interval of these numbers are therefore a fair sample of about that share.
    """
    if group is not None:
        codes = np.unique(group, return_inverse=True)[1]
        return positions(int(codes.max()) + 1, seed)[codes]
    draws = uniforms(seed, 0, rows).astype(np.float64)
    strata = np.zeros(rows, np.int64) if strata is None else strata
    order, sizes = np.argsort(draws + strata, kind="stable"), np.bincount(strata)
    sorted_strata = strata[order]
    ranks = np.arange(rows) - (np.cumsum(sizes) - sizes)[sorted_strata]
    draws[order] = (ranks + uniforms(seed, 1, len(sizes))[sorted_strata]) / sizes[sorted_strata]
    return draws
