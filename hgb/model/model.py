"""A fitted model: all that is needed to go from a raw table to predictions."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from hgb.binning.features import ColumnCache, Feature
from hgb.errors import InputError
from hgb.losses.loss import Loss
from hgb.model.predictor import Predictor
from hgb.model.trees import Tree, Trees
from hgb.model.trend import Trend
from hgb.params import whole
from hgb.table.table import Schema, Table


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    features: list[Feature]  # only those that the trees use
    trees: Trees
    base_score: np.ndarray  # by output
    loss: Loss
    classes: np.ndarray | None = None
    target_names: list[str] | None = None
    offset: bool | str | list[str] = False  # whether training had one, or the columns that held it
    metadata: dict[str, Any] = field(default_factory=dict)  # how it was trained; no prediction depends on these
    trends: tuple[Trend, ...] = ()  # added to the trees' scores

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.features, self.trees)

    @cached_property
    def rounds(self) -> int:
        return int(self.trees.headers["round"][-1]) + 1 if len(self.trees) else 0

    @property
    def without_offset(self) -> Model:
        """For uses that an offset does not change."""
        return replace(self, offset=False)

    def with_leaves(self, leaves: np.ndarray) -> Model:
        """The same splits, with other values in the leaves."""
        trees = self.trees
        return replace(self, trees=Trees(trees.headers, trees.splits, trees.sets, trees.nodes, leaves))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if not self.loss.classifies:
            raise InputError(f"A model with objective={self.loss.name!r} has no probabilities. Use predict.")
        return self.loss.predict(scores)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return self.loss.decide(scores)
        return self.classes.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1))

    def checked_rounds(self, rounds: int | None) -> int | None:
        """A user's number of rounds to predict with."""
        if rounds is not None and (allowed := whole(0, self.rounds)).clean(rounds) is None:
            raise InputError(f"rounds must be {allowed.words}; got {rounds!r}.")
        return rounds

    def trees_of(self, rounds: int | None) -> range:
        return range(len(self.trees) if rounds is None else self.trees.count_before(rounds))

    def starting_scores(self, rows: int, offset: np.ndarray | None) -> np.ndarray:
        scores = np.empty((rows, len(self.base_score)))
        scores[...] = self.base_score
        if offset is not None:
            scores += offset.reshape(rows, -1)
        return scores

    def _before_trees(self, table: Table, offset: np.ndarray | None) -> np.ndarray:
        scores = self.starting_scores(table.rows, offset)
        for trend in self.trends:
            scores += trend.scores(ColumnCache(table))
        return scores

    def scores(
        self, table: Table, offset: np.ndarray | None = None, rounds: int | None = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """(rows, outputs), before the loss's link function."""
        scores = self._before_trees(table, offset)
        self.predictor.add_scores(table, scores, self.trees_of(rounds), n_jobs)
        return scores

    def staged_scores(
        self, table: Table, offset: np.ndarray | None = None, n_jobs: int | None = None
    ) -> Iterator[np.ndarray]:
        """The scores after each round."""
        scores, values = self._before_trees(table, offset), [tree.leaves for tree in self.trees]
        outputs, batch = self.trees.headers["output"].tolist(), max(1, (1 << 24) // max(table.rows, 1))
        ends = {self.trees.count_before(round_ + 1) for round_ in range(self.rounds)}
        for first in range(0, len(values), batch):  # binning once serves a batch of trees
            trees = range(first, min(first + batch, len(values)))
            for tree, leaves in zip(trees, self.predictor.leaf_numbers(table, trees, n_jobs).T, strict=True):
                scores[:, outputs[tree] : outputs[tree] + values[tree].shape[1]] += values[tree][leaves]
                if tree + 1 in ends:
                    yield scores.copy()


def flat(scores: np.ndarray) -> np.ndarray:
    """Without the last axis, that of the outputs, if there is only one."""
    return scores[..., 0] if scores.shape[-1] == 1 else scores


def average(models: Iterable[Model], weights: Iterable[float] | None = None) -> Model:
    """One model whose raw score is the mean of theirs. All that is not averaged is taken from the first.

    With `weights`, the models' trees are weighted by these and added to the first model's base score and trends.
    """
    if weights is None:
        members = list(models)
        scaled = [model.with_leaves(model.trees.leaves / len(members)) for model in members]
        base_score = np.mean([model.base_score for model in members], axis=0)
        trends = mean_trends(members)
    else:
        scaled = [model.with_leaves(model.trees.leaves * weight) for model, weight in zip(models, weights, strict=True)]
        base_score, trends = scaled[0].base_score, scaled[0].trends
    features, trees = merge([(model.features, model.trees) for model in scaled])
    return replace(scaled[0], features=features, trees=trees, base_score=base_score, trends=trends)


def mean_trends(models: Sequence[Model]) -> tuple[Trend, ...]:
    return tuple(trend.scaled(1 / len(models)) for model in models for trend in model.trends)


def merge(parts: Sequence[tuple[Sequence[Feature], Trees]]) -> tuple[list[Feature], Trees]:
    """Several sets of trees as one, in order of rounds, with each feature that they use listed once."""
    features: dict[tuple[object, ...], tuple[int, Feature]] = {}
    every = []
    for own, trees in parts:
        splits, places = trees.splits.copy(), np.zeros(len(own), np.int32)
        for index in np.flatnonzero(np.bincount(splits["feature"])).tolist():
            places[index] = features.setdefault(identity(own[index]), (len(features), own[index]))[0]
        splits["feature"] = places[splits["feature"]]
        every.append(Trees(trees.headers, splits, trees.sets, trees.nodes, trees.leaves))
    merged = every[0]
    if len(every) > 1:
        width = max(trees.leaves.shape[1] for trees in every)
        ordered = sorted((_widened(tree, width) for trees in every for tree in trees), key=lambda tree: tree.round)
        merged = Trees.pack(ordered, width)
    return [feature for _, feature in features.values()], merged


def _widened(tree: Tree, width: int) -> Tree:
    """A tree of one output, as one with vector leaves."""
    if tree.leaves.shape[1] == width:
        return tree
    return tree._replace(leaves=tree.leaves * (np.arange(width) == tree.output), output=0)


def identity(feature: Any) -> tuple[object, ...]:
    """Equal for features that are the same."""
    values = (getattr(feature, item.name) for item in fields(feature))
    return feature.kind, *(
        hashlib.blake2b(value.tobytes()).digest() if isinstance(value, np.ndarray) else repr(value) for value in values
    )
