"""Gradient boosting, a round at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from hgb.binning.features import Feature
from hgb.builders.in_memory import InMemoryBuilder
from hgb.builders.row_state.raw_scores import RawScores
from hgb.builders.row_state.train_masks import TrainMask
from hgb.dataset.bin_table import add_bins
from hgb.errors import InputError
from hgb.jit.rng import uniforms
from hgb.jit.thread_pool import ThreadPool
from hgb.model.model import Model, identity, merge
from hgb.model.trees import Tree, Trees, leaf_nodes
from hgb.params import Settings
from hgb.training import constraints
from hgb.training.ensembles.tree_builder import (
    TreeBuilder,
    leaf_width,
    make_builders,
    monotone_by_feature,
    search_planes,
)
from hgb.training.training_set import TrainingSet

MOST_DROPPED = 50
LARGEST_LEAF = 1e290  # so that the leaves of any number of trees have a finite sum


class Boosting:
    """`train_mask` marks the rows to learn from. The others get scores too, so they can be measured for free.

    With `tree_parallel`, each tree is to be grown by one thread, and a round prepares several at a time.
    """

    def __init__(
        self,
        train_set: TrainingSet,
        settings: Settings,
        pool: ThreadPool,
        train_mask: TrainMask | None = None,
        tree_parallel: bool = False,
    ) -> None:
        self.train_set, self.settings, self._train_mask = train_set, settings, train_mask
        self._width = leaf_width(train_set, settings)
        self.start = train_set.init_model or train_set.model([], Trees.pack([], self._width), self._base_score())
        self.rounds = self._first_round = self.start.rounds
        self.trees: list[Tree] = list(self.start.trees)
        self._monotone = monotone_by_feature(train_set, settings)
        self._init_features: np.ndarray | None = None
        partitions = train_set.partitions.branch(pool=pool)
        self._builders = make_builders(partitions, train_set, settings, pool, train_mask, tree_parallel)
        self._builder = self._builders[0]
        self._write_gradients = self._builder.compute_gradients
        max_leaves = len(self._builder.leaves.values)
        self.train = RawScores(partitions, train_set.schema, max_leaves, self._builder.flush)
        self.evals = []
        for rows in train_set.evals:
            branch = rows.labels.partitions.branch(pool=pool)
            branch.map(add_bins, train_set.features, train_set.schema)
            self.evals.append(RawScores(branch, train_set.schema, max_leaves))
        for scores in self.train, *self.evals:
            scores.reset(self.start)
        self._rescore_init_model()

    @property
    def memory_builder(self) -> InMemoryBuilder:
        """For callers that have built their training set in memory, and look at its rows."""
        assert isinstance(self._builder, InMemoryBuilder)
        return self._builder

    def _rescore_init_model(self) -> None:
        """Resuming on the same rows: their out-of-fold features differ from what the earlier model gives new rows."""
        start = self.start
        if not any(feature.out_of_fold for feature in start.features):
            return
        own = {identity(feature): at for at, feature in enumerate(self.train_set.features)}
        places = np.array([own.get(identity(feature), -1) for feature in start.features])
        if places.min() < 0:
            return
        self._init_features, trees = places, _renumbered(start.trees, places)
        self.train.reset(replace(start, features=[], trees=Trees.pack([], self._width)))
        self.train.add_trees(trees)

    def _base_score(self) -> np.ndarray:
        train_set, given = self.train_set, self.settings.base_score
        if given is None:
            return train_set.loss.start(train_set.train.labels.learned(self._train_mask), train_set.outputs)
        if np.size(given) not in (1, train_set.outputs):
            raise InputError(f"base_score has {np.size(given)} values, but the model has {train_set.outputs} outputs.")
        return np.full(train_set.outputs, given, np.float64)

    def step(self, check: Callable[[], None] = lambda: None) -> None:
        """Add a round. If it is interrupted, or `check` raises between its trees, `trees` stays as it was."""
        for _ in self.round(check):
            pass

    def round(self, check: Callable[[], None]) -> Iterator[list[TreeBuilder]]:
        """As `step`, pausing whenever trees are prepared so that the caller may grow them."""
        if written := [tree for tree in self.train_set.start_trees if tree.round == self.rounds]:
            for scored in self.train, *self.evals:
                scored.add_trees(written)
            self.trees += written
            self.rounds += 1
            return
        dropped = self._drop() if self.settings.dropout_rate else []
        left_out = len(dropped) * self._width // self.train_set.outputs
        self._builder.check = check
        self._write_gradients()
        outputs, grown = range(0, self.train_set.outputs, self._width), []
        for first in range(0, len(outputs), len(self._builders)):
            check()
            builders = self._builders[: len(outputs) - first]
            for builder, output in zip(builders, outputs[first:], strict=False):
                builder.prepare(
                    self.settings.random_state, self.rounds, output, self._mix() if self._width > 1 else None
                )
            yield builders
            grown += [self._build_tree(builder, left_out + 1) for builder in builders]
        if dropped:
            self._add_scaled(dropped, left_out / (left_out + 1))
            shrunk = {at: _scaled(self.trees[at], left_out / (left_out + 1)) for at in dropped}
            self.trees = [shrunk.get(at, tree) for at, tree in enumerate(self.trees)]
        self.trees += grown
        self.rounds += 1

    def _build_tree(self, builder: TreeBuilder, divisor: int) -> Tree:
        tree = builder.build()
        if self.train_set.loss.renews_leaves and tree.nodes[0]["count"]:
            self._renew(tree, builder)
        if self.settings.output_rates is not None:
            tree.leaves[...] *= self.settings.output_rates[tree.output : tree.output + self._width]
        if not abs(tree.leaves).max() < LARGEST_LEAF:
            raise InputError(f"A leaf's value overflows in round {self.rounds}. Lower learning_rate.")
        if divisor > 1:
            tree.leaves[...] /= divisor
        builder.update_scores(tree)
        for scored in self.evals:
            scored.add_trees([tree])
        return tree

    def _mix(self) -> np.ndarray:
        """The channels that a shared split search sees: every output's gradient if they fit, else random blends."""
        outputs, channels = self._width, 2 * search_planes(self._width) - 1
        if outputs <= channels:
            blends = np.eye(channels, outputs)
        else:
            signs = uniforms(self.settings.random_state, -2 * self.rounds - 1, channels * outputs) < 0.5
            blends = np.where(signs, 1, -1).reshape(channels, outputs) / np.sqrt(channels)
        return np.vstack([np.full(outputs, 1 / outputs), blends], dtype=np.float32)

    def _renew(self, tree: Tree, builder: TreeBuilder) -> None:
        """Replace the Newton steps with each leaf's best value for the loss."""
        settings = self.settings
        for column in range(self._width):
            values = builder.best_steps(tree, tree.output + column)
            if settings.max_delta_step:
                values = np.clip(values, -settings.max_delta_step, settings.max_delta_step)
            if self._monotone.any():
                values = constraints.clip_to_monotone(tree, values, self._monotone)
            tree.leaves[:, column] = values * settings.learning_rate
        if self._width == 1:
            tree.nodes["value"][leaf_nodes(tree.splits)] = values

    def _drop(self) -> list[int]:
        """DART: take some earlier rounds out of the scores, and return the places of their trees."""
        chance = min(self.settings.dropout_rate, MOST_DROPPED / max(self.rounds, 1))
        out = uniforms(self.settings.random_state, -2 * self.rounds - 2, self.rounds + 1) < chance
        # Half of the rounds drop nothing, as in LightGBM; otherwise the trees shrink faster than they are added.
        if uniforms(self.settings.random_state, -2 * self.rounds - 2, 1, self.rounds)[0] < 0.5:
            return []
        dropped = [at for at, tree in enumerate(self.trees) if out[tree.round]]
        self._add_scaled(dropped, -1.0)
        return dropped

    def _add_scaled(self, places: list[int], factor: float) -> None:
        trees = [_scaled(self.trees[at], factor) for at in places]
        old_trees = [tree for tree in trees if tree.round < self._first_round]
        for scored in (self.train, *self.evals):
            if old_trees and scored is self.train and self._init_features is not None:
                scored.add_trees(_renumbered(old_trees, self._init_features))
            elif old_trees:
                scored.add_init_trees(old_trees, self.start)
            scored.add_trees(trees[len(old_trees) :])

    def parts(self, trees: list[Tree]) -> list[tuple[list[Feature], Trees]]:
        """`trees` as those of the earlier model and those that this run grew, each with the features it splits on."""
        old = len(self.start.trees)
        return [
            (self.start.features, Trees.pack(trees[:old], self._width)),
            (self.train_set.features, Trees.pack(trees[old:], self._width)),
        ]

    def model(self, trees: list[Tree]) -> Model:
        """The model made of `trees`: the present ones, or those of an earlier round."""
        old, new = self.parts(trees)
        features, merged = merge([old, new] if len(old[1]) else [new])
        return replace(self.start, features=features, trees=merged, loss=self.train_set.loss)


def _renumbered(trees: Iterable[Tree], places: np.ndarray) -> list[Tree]:
    copies = [tree._replace(splits=tree.splits.copy()) for tree in trees]
    for tree in copies:
        tree.splits["feature"] = places[tree.splits["feature"]]
    return copies


def _scaled(tree: Tree, factor: float) -> Tree:
    return tree._replace(leaves=tree.leaves * factor)
