"""Directions along which a tree can cut at a slant: linear fits of the target, and principal components."""

import numpy as np

from hgb.jit.rng import uniforms
from hgb.training.feature_engineering.point_sample import PointSample

SAMPLED_ROWS = 8000
_LOCAL_FITS = 8
_COMPONENTS = 12
_FEWEST_LOCAL_ROWS = 150
_LOCAL_COORDINATES = 0.6
_PENALTIES = 10 ** np.arange(-1, 5, 0.5)


def directions(sample: PointSample, seed: int) -> np.ndarray:
    """(directions, coordinates)"""
    points = sample.points.astype(np.float64)
    found = [*_ridge(points, sample.targets, sample.weight)]
    found += [_local_fit(sample, points, seed, number) for number in range(min(_LOCAL_FITS, len(points)))]
    found += _components(sample, points)
    weights = np.array(found)
    weights = weights[abs(weights).max(axis=1) > 0]
    # Rounded, so that the last digits of one processor's linear algebra do not change the model.
    return (np.rint(weights / abs(weights).max(axis=1, keepdims=True) * 1024) / 1024).astype(np.float32)


def _ridge(points: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(channels, coordinates)"""
    points, targets = ((own - (own @ weight / weight.sum())[:, None]) * np.sqrt(weight) for own in (points, targets))
    spectrum, axes = np.linalg.eigh(points @ points.T)
    along = targets @ points.T @ axes
    penalty = best_penalty(spectrum, along, (targets**2).sum(), len(weight), _PENALTIES)
    return along / (spectrum + penalty) @ axes.T


def best_penalty(spectrum: np.ndarray, along: np.ndarray, squares: float, rows: int, penalties: np.ndarray) -> float:
    """By generalised cross-validation, from the eigenvalues of XᵀX and each channel's Xᵀy along its eigenvectors."""
    shrinkage = 1 / (spectrum + penalties[:, None])
    errors = squares - (shrinkage * (1 + penalties[:, None] * shrinkage)) @ (along**2).sum(axis=0)
    freedom = np.maximum(1 - shrinkage @ spectrum / rows, 1e-9)
    return float(penalties[np.argmin(errors / freedom**2)])


def _local_fit(sample: PointSample, points: np.ndarray, seed: int, number: int) -> np.ndarray:
    """A fit on some coordinates, within a region that two random cuts mark out. The slope differs between regions."""
    size, rows = points.shape
    draws = uniforms(seed, 100 + number, size + 7).astype(np.float64)
    by_importance, inside = np.cumsum(sample.importance) / sample.importance.sum(), np.ones(rows, bool)
    for coordinate, row, side in draws[:6].reshape(2, 3):
        values = points[np.searchsorted(by_importance[:-1], coordinate)]
        narrower = inside & ((values > values[int(row * rows)] / 2) == (side < 0.5))
        inside = narrower if np.count_nonzero(narrower) >= _FEWEST_LOCAL_ROWS else inside
    # The useful coordinates are the likelier to be drawn.
    order = np.argsort(-np.log1p(-draws[7:]) / np.sqrt(sample.importance), kind="stable")
    chosen, weights = order[: max(round(_LOCAL_COORDINATES * size), 2)], np.zeros(size)
    targets = sample.targets[None, int(draws[6] * len(sample.targets)), inside]
    weights[chosen] = _ridge(points[chosen][:, inside], targets, sample.weight[inside])[0]
    return weights


def _components(sample: PointSample, points: np.ndarray) -> list[np.ndarray]:
    """Of the number columns. Where these are correlated, what tells rows apart lies across them."""
    standardiser = sample.standardiser
    numbers = [span.start for span, levels in zip(standardiser.spans, standardiser.levels, strict=True) if not levels]
    if len(numbers) < 2:
        return []
    spectrum, axes = np.linalg.eigh(points[numbers] @ points[numbers].T)
    axes = axes.T[spectrum > 1e-6 * spectrum[-1]][::-1][:_COMPONENTS]
    weights = np.zeros((len(axes), len(points)))
    weights[:, numbers] = axes * np.sign(axes @ np.sqrt(np.arange(2, len(numbers) + 2)))[:, None]  # a sign of our own
    return list(weights)
