"""The tables that benchmarks run on: seeded synthetic ones, and real ones from a folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass
class Split:
    task: str  # "regression", "binary" or "multiclass"
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray

    def loss(self, predicted):
        """RMSE of values, or log loss of probabilities."""
        if self.task == "regression":
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        return float(-np.log(np.maximum(predicted[np.arange(len(predicted)), self.y_test], 1e-15)).mean())


def _effect(X, rng, terms):
    """A sum of smooth, stepped and saturating interactions of column pairs, with unit variance."""
    total = np.zeros(len(X), np.float32)
    for term in range(terms):
        a, b = (np.ascontiguousarray(X[:, column]) for column in rng.integers(min(X.shape[1], 50), size=2))
        shape = (
            np.cos(a - b)
            if term % 3 == 0
            else (a > rng.normal()) * np.clip(b, -1, 1)
            if term % 3 == 1
            else np.tanh(a * b)
        )
        total += np.float32(rng.normal()) * shape
    return (total - total.mean()) / total.std()


def synthetic(rows, columns, task="binary", kind="continuous", seed=0):
    """`kind` is "continuous", "few" (8 values), "missing" (30%) or "categorical" (half of them, 5 to 200 levels)."""
    rng, tested = np.random.default_rng(seed), 50_000
    X = rng.standard_normal((rows + tested, columns), np.float32)
    codes = {}
    if kind == "few":
        X = np.clip(np.floor(X * 1.5), -4, 3) / np.float32(1.5)
    elif kind == "categorical":
        for column in range(0, columns, 2):
            levels = (5, 20, 60, 200)[column // 2 % 4]
            codes[column] = (rng.random(len(X)) ** 2 * levels).astype(np.int16)
            X[:, column] = rng.normal(size=levels)[codes[column]]
    if task == "multiclass":
        y = np.argmax([2 * _effect(X, rng, 6) + rng.gumbel(size=len(X)) for _ in range(10)], axis=0)
    else:
        signal = _effect(X, rng, 30)
        y = (
            signal + rng.normal(0, 0.5, len(X))
            if task == "regression"
            else (2 * signal > rng.logistic(size=len(X))) * 1
        )
    if kind == "missing":
        X[rng.random(X.shape, np.float32) < 0.3] = np.nan
    if codes:
        X = pd.DataFrame({f"x{j}": pd.Categorical(codes[j]) if j in codes else X[:, j] for j in range(columns)})
    return Split(task, X[:rows], y[:rows], X[rows:], y[rows:])


def real_names(folder):
    return [
        item["name"] for item in json.loads((Path(folder) / "manifest.json").read_text()) if item["task"] != "ranking"
    ]


def real(folder, name, seed=0):
    """A table listed in the folder's manifest.json, with text as categories. A random quarter is for testing."""
    item = next(item for item in json.loads((Path(folder) / "manifest.json").read_text()) if item["name"] == name)
    X = pd.read_csv(Path(folder) / item["file"])
    y = X.pop(item["target"]).to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    if item["task"] != "regression":
        y = np.unique(y, return_inverse=True)[1]
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 4])
    return Split(item["task"], X.iloc[train], y[train], X.iloc[test], y[test])
