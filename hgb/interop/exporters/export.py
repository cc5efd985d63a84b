"""What the writers share: whether a model can be written, its link function, and its trees over plain columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hgb.binning.binarize import MISSING_BIN, Edges, bin_columns
from hgb.binning.features import Number, feature_views
from hgb.errors import InputError
from hgb.jit.thread_pool import pool_for
from hgb.model.model import Model
from hgb.model.trees import Tree
from hgb.table.column_names import listed
from hgb.table.table import Table

ADVICE = "Pass transformed=True, and give the exported model `transform(data)` in place of the data."


def _softmax(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda scores: scores,
    "exp": np.exp,
    "sigmoid": lambda scores: 1 / (1 + np.exp(-scores)),
    "binary": lambda scores: _softmax(np.hstack([0 * scores, scores])),
    "softmax": _softmax,
    "sorted": np.sort,
}


def transform(model: Model, table: Table, n_jobs: int | None) -> np.ndarray:
    """(rows, features) bin numbers, NaN where missing. float32 holds them exactly, whatever the values were."""
    features = model.features
    if not features or not table.rows:
        return np.zeros((table.rows, max(len(features), 1)), np.float32)
    views, edges = feature_views(features, table), Edges([feature.float_edges for feature in features])
    with pool_for(n_jobs, 2 * table.rows * len(features)) as pool:
        bins = bin_columns(views.records, edges, table.rows, pool)[:, : table.rows].T
    numbers = np.arange(256, dtype=np.float32)
    numbers[MISSING_BIN] = np.nan
    return numbers[np.ascontiguousarray(bins)]


class PlainTree(NamedTuple):
    """A tree of one output. The lists are by split."""

    tree: Tree
    output: int
    leaves: np.ndarray
    columns: np.ndarray
    edges: np.ndarray  # values up to here go left
    missing_right: np.ndarray
    right_codes: dict[int, list[int]]  # for the splits on categories


@dataclass(frozen=True)
class Export:
    model: Model
    transformed: bool

    def __post_init__(self) -> None:
        model = self.model
        if model.offset:
            raise InputError("A model trained with an offset cannot be exported: it would predict without one.")
        if model.trends:
            raise InputError("The format cannot hold a trend. Train with trend=None.")
        encoded = {at for feature in model.features if type(feature) is not Number for at in feature.inputs}
        if encoded and not self.transformed:
            names = [model.schema.names[at] for at in sorted(encoded)]
            raise InputError(f"The format cannot hold how hgb encodes column {listed(names)}. {ADVICE}")

    @property
    def width(self) -> int:
        return max(len(self.model.features), 1) if self.transformed else len(self.model.schema.columns)

    @property
    def names(self) -> list[str] | None:
        return self.model.schema.names if self.model.schema.named and not self.transformed else None

    def link(self, format_: str, *possible: str) -> tuple[str, float]:
        """The function from scores to predictions, and what scores are multiplied by first.

        It is found by trying the loss, so that one with a link of its own is refused and never mistaken.
        """
        loss, outputs = self.model.loss, len(self.model.base_score)
        scores = 3 * np.random.default_rng(0).normal(size=(32, outputs))
        predicted = loss.predict(scores.copy()).reshape(len(scores), -1)
        for name in possible:
            linked = _LINKS[name](scores * loss.logit_scale)
            if linked.shape == predicted.shape and np.allclose(linked, predicted, rtol=1e-12, atol=0):
                return name, loss.logit_scale
        raise InputError(f"{format_} cannot turn scores into predictions as objective={loss.name!r} does.")

    def trees(self, scale: float) -> Iterator[PlainTree]:
        """A tree with vector leaves is repeated for each output."""
        features = self.model.features
        columns, edges = np.arange(len(features)), np.tile(np.arange(256) + 0.5, (len(features), 1))
        if not self.transformed:
            edges[:] = np.inf
            for index, feature in enumerate(features):
                columns[index], edges[index, 1 : len(feature.edges) + 1] = feature.inputs[0], feature.edges
        for tree in self.model.trees:
            splits, right_codes = tree.splits, {}
            missing_right = splits["missing_right"] != 0
            for index in np.flatnonzero(splits["set"] >= 0).tolist():
                right = np.unpackbits(tree.sets[splits["set"][index]], bitorder="little")
                missing_right[index], n_bins = right[MISSING_BIN], features[splits["feature"][index]].n_bins
                right_codes[index] = (np.flatnonzero(right[1:n_bins]) + 1).tolist() or [MISSING_BIN]  # which no row has
            rules = columns[splits["feature"]], edges[splits["feature"], splits["cut"]], missing_right, right_codes
            for channel, leaves in enumerate(tree.leaves.T):
                yield PlainTree(tree, tree.output + channel, leaves * scale, *rules)
