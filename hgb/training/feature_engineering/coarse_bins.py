"""Fewer bins for a table that is binned already, by merging neighbours."""

from collections.abc import Sequence

import numpy as np

from hgb.binning.binarize import MAX_BINS, MISSING_BIN
from hgb.binning.features import Feature, Number
from hgb.jit.rng import uniforms


def coarsened(features: Sequence[Feature], bins: int, seed: int) -> dict[int, tuple[Feature, np.ndarray]]:
    """By position, each number feature that has over `bins`: a copy with every few edges, and its bin for each old one.

    The seed decides which edges stay, so averaged models have them all between them.
    """
    found: dict[int, tuple[Feature, np.ndarray]] = {}
    for position, (feature, draw) in enumerate(zip(features, uniforms(seed, 8, len(features)), strict=True)):
        if type(feature) is Number and len(feature.edges) >= bins:
            step = -(-len(feature.edges) // (bins - 1))
            kept = np.arange(int(draw * step), len(feature.edges), step)
            merged = np.append(MISSING_BIN, 1 + np.searchsorted(kept, np.arange(MAX_BINS))).astype(np.uint8)
            found[position] = Number(feature.column, feature.edges[kept]), merged
    return found
