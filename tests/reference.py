"""The textbook algorithm in NumPy float64, with no bins, histograms or threads, and the tables to try it on."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import hgb


def plain(objective="auto", **params):
    return hgb.Booster(objective, preset="plain", **params)


def table(seed=0, rows=500, columns=5, values=None, missing=0.0):
    """Features and a target with steps, slopes and interactions. `values` limits each column's distinct values."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    if values:
        x = np.clip(np.round(x * values / 6), -(values // 2), values // 2 - 1) * 6 / values
    y = np.sin(2 * x) @ rng.normal(size=columns) + x[:, 0] * x[:, -1] + 0.3 * rng.normal(size=rows)
    gaps = rng.random(x.shape) < missing * rng.integers(0, 2, columns)
    return np.where(gaps, np.nan, x), y + gaps @ rng.normal(size=columns)


def mixed_frame(seed=0, rows=600):
    """A column of each kind, with gaps, and a target that needs them all."""
    rng = np.random.default_rng(seed)
    size, town, hours = rng.normal(size=rows), rng.integers(0, 12, rows), rng.integers(0, 20_000, rows)
    serial = rng.integers(0, 50, rows)
    y = size + np.sin(town * 2.0) + hours / 20_000 + (serial > 20) + 0.1 * rng.normal(size=rows)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, size),
            "town": [None if code == 0 else f"town {code}" for code in town],
            "when": np.datetime64("2022-01-01T00", "us") + hours.astype("m8[h]"),
            "serial": serial + 2**60,
        }
    )
    return frame, y


@dataclass(frozen=True)
class Rules:
    max_leaves: int | None = 31
    max_depth: int | None = None
    growth: str = "leafwise"
    min_samples_leaf: int = 20
    min_samples_split: int = 2
    min_child_weight: float = 1e-3
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    max_delta_step: float = 0.0

    def value(self, g, h):
        value = -np.sign(g) * np.maximum(np.abs(g) - self.reg_alpha, 0) / (h + self.reg_lambda)
        return np.clip(value, -self.max_delta_step, self.max_delta_step) if self.max_delta_step else value

    def similarity(self, g, h):
        """Summed over the channels, which are the last axis."""
        value = self.value(g, h)
        return -(2 * g * value + 2 * self.reg_alpha * np.abs(value) + (h + self.reg_lambda) * value**2).sum(axis=-1)


def _left_sides(column, is_category):
    """(ways to split, distinct values): whether each value goes left. NaN sorts last."""
    distinct, codes = np.unique(column, return_inverse=True)
    if is_category:
        return np.array(list(itertools.product([False, True], repeat=len(distinct)))), codes
    ways = np.tri(len(distinct), dtype=bool)
    return np.vstack([ways, ways | np.isnan(distinct)]), codes


def best_split(x, g, h, rules, categorical=()):
    """The largest gain among all allowed splits, and the rows that it sends left."""
    sums = np.column_stack([np.ones(len(x)), h, g])
    total, best = sums.sum(axis=0), (rules.gamma + 1e-9, None)
    for feature in range(x.shape[1] if len(x) >= rules.min_samples_split else 0):
        ways, codes = _left_sides(x[:, feature], feature in categorical)
        left = ways @ np.column_stack([np.bincount(codes, channel) for channel in sums.T])
        sides = np.stack([left, total - left])
        allowed = ((sides[..., 0] >= rules.min_samples_leaf) & (sides[..., 1] >= rules.min_child_weight)).all(axis=0)
        if allowed.any():
            sides = sides[:, allowed]
            gains = rules.similarity(sides[..., 2:], sides[..., 1:2]).sum(axis=0)
            gains -= rules.similarity(total[2:], total[1])
            if gains.max() > best[0]:
                best = gains.max(), ways[allowed][gains.argmax()][codes]
    return best


def grow(x, g, h, rules, categorical=()):
    """Each row's leaf value, with a column for each of `g`'s channels."""

    def leaf(rows, depth):
        gain, left = best_split(x[rows], g[rows], h[rows], rules, categorical)
        return {"rows": rows, "depth": depth, "gain": gain, "left": None if depth == rules.max_depth else left}

    leaves = [leaf(np.arange(len(x)), 0)]
    while len(leaves) != rules.max_leaves:
        candidates = [at for at, one in enumerate(leaves) if one["left"] is not None]
        if not candidates:
            break
        by_depth = rules.growth == "depthwise"
        chosen = leaves.pop(min(candidates, key=lambda at: (by_depth * leaves[at]["depth"], -leaves[at]["gain"])))
        leaves += [leaf(chosen["rows"][side], chosen["depth"] + 1) for side in (chosen["left"], ~chosen["left"])]
    values = np.zeros(g.shape)
    for rows in (one["rows"] for one in leaves):
        values[rows] = rules.value(g[rows].sum(axis=0), h[rows].sum())
    return values


def boost(x, y, rounds, rate=0.5, weight=None, logistic=False, categorical=(), **rules):
    """Training scores for squared error, or for binary log loss."""
    rules, weight = replace(Rules(), **rules), np.ones(len(x)) if weight is None else weight
    targets = y.reshape(len(x), -1)
    mean = np.average(targets, axis=0, weights=weight)
    scores = np.tile(np.log(mean / (1 - mean)) if logistic else mean, (len(x), 1))
    for _ in range(rounds):
        fitted = 1 / (1 + np.exp(-scores)) if logistic else scores
        h = weight * (fitted * (1 - fitted))[:, 0] if logistic else weight
        scores += rate * grow(x, weight[:, None] * (fitted - targets), h, rules, categorical)
    return scores.reshape(y.shape)


def _goes_left(node, values):
    if isinstance(node.categories_left, list):
        return np.where(values.isna(), node.missing_left, values.isin(node.categories_left))
    if isinstance(node.derived, str):
        times = values.dt
        parts = {"hour": times.hour + times.minute / 60, "weekday": times.day_of_week}
        values = (parts | {"day of month": times.day, "day of year": times.day_of_year})[node.derived]
    return np.where(values.isna(), node.missing_left, values <= node.threshold)


def walk(booster, frame):
    """Raw scores from nothing but `trees_to_frame`, for a frame without unseen levels."""
    scores = np.tile(booster.base_score_, (len(frame), 1))
    for _, nodes in booster.trees_to_frame().groupby("tree"):
        reached = {0: np.arange(len(frame))}
        for node in nodes.itertuples():
            rows = reached.pop(node.node)
            if pd.isna(node.feature):
                scores[rows, node.output : node.output + np.size(node.leaf_score)] += node.leaf_score
            else:
                left = _goes_left(node, frame[node.feature].iloc[rows])
                reached[node.left], reached[node.right] = rows[left], rows[~left]
    return scores[:, 0] if scores.shape[1] == 1 else scores
