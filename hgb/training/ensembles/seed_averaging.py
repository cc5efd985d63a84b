"""Several boosters that advance in step and are averaged."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from hgb.builders.in_memory import InMemoryBuilder, build_in_parallel
from hgb.dataset.partitions import InMemoryPartitions
from hgb.jit.thread_pool import ThreadPool
from hgb.metrics.metric_registry import Metric
from hgb.model.model import Model, average, mean_trends, merge
from hgb.model.trees import Tree, Trees
from hgb.params import Settings
from hgb.training import metadata
from hgb.training.ensembles.boosting import Boosting
from hgb.training.feature_engineering.pipeline import Check, FeaturePipeline
from hgb.training.metric_evaluation import MeasuredRows, measurer
from hgb.training.training_set import TrainingSet

Snapshot = list[tuple[list[Tree], int]]  # each member's list of trees, which only grows, and its length then


class SeedAverage:
    """Member m learns from the rows that `train_masks[m]` marks, or from all if that is None."""

    def __init__(
        self,
        pipeline: FeaturePipeline,
        settings: Settings,
        pool: ThreadPool,
        train_masks: list[Any],
        with_evals: bool = True,
        check: Check = lambda: None,
        boosting: type[Boosting] = Boosting,
    ) -> None:
        self.settings, self.pool = settings, pool
        self.members: list[Boosting] = []
        # Members that hold out the same rows are measured together; members that are folds, each on its own rows.
        self._are_folds = any(train_mask is not train_masks[0] for train_mask in train_masks)
        self._own_starts: list[Model] | None = None
        for number, train_mask in enumerate(train_masks):
            own = settings.of_model(number)
            train_set = pipeline.train_set(own, own.random_state, train_mask, check)
            if not self.members:
                self._tree_parallel = boosting is Boosting and _is_tree_parallel_quicker(
                    train_set, settings, len(train_masks), pool
                )
                self._own_starts = None if self._are_folds else members_of(train_set.init_model, len(train_masks))
            if self._own_starts:
                train_set = replace(train_set, init_model=self._own_starts[number])
            train_set = train_set if with_evals else replace(train_set, evals=())
            self.members.append(boosting(train_set, own, pool, train_mask, self._tree_parallel))
        self.train_set = self.members[0].train_set
        self.train_masks = [train_mask for train_mask in train_masks if train_mask is not None]
        if not self._are_folds:
            del self.train_masks[1:]

    @property
    def rounds(self) -> int:
        return self.members[0].rounds

    def step(self, check: Callable[[], None] = lambda: None) -> None:
        if not self._tree_parallel:
            for member in self.members:
                member.step(check)
            return
        for prepared in zip_longest(*(member.round(check) for member in self.members), fillvalue=()):
            build_in_parallel(
                [cast(InMemoryBuilder, builder) for builders in prepared for builder in builders], self.pool
            )

    def measured_rows(self, eval_set: int | None = None) -> list[MeasuredRows]:
        """An evaluation set; or else the held-out rows; or else, if there are none, the training rows."""
        if eval_set is not None:
            return [MeasuredRows([member.evals[eval_set] for member in self.members])]
        if self._are_folds:
            return [MeasuredRows([one.train], mask) for one, mask in zip(self.members, self.train_masks, strict=True)]
        return [MeasuredRows([member.train for member in self.members], *self.train_masks)]

    def measurer(self, metric: Metric, name: str, eval_set: int | None = None) -> Callable[[], float]:
        source = self.train_set.train if eval_set is None else self.train_set.evals[eval_set]
        return measurer(self.measured_rows(eval_set), source, metric, name, self.train_set.spare, self.pool)

    def snapshot(self) -> Snapshot:
        return [(member.trees, len(member.trees)) for member in self.members]

    def model(self, snapshot: Snapshot) -> Model:
        first, count = self.members[0], len(self.members)
        if count == 1:
            return first.model(snapshot[0][0][: snapshot[0][1]])
        # An earlier model that all the members go on from is counted once, in full.
        weights = [1 / count] * (2 * count) if self._own_starts else [1.0] + [1 / count] * count
        model = replace(average(self._parts(snapshot), weights), loss=self.train_set.loss)
        if self._are_folds:
            starts = [member.start for member in self.members]
            return replace(model, base_score=_mean([own.base_score for own in starts]), trends=mean_trends(starts))
        return model

    def _parts(self, snapshot: Snapshot) -> Iterator[Model]:
        """Each member's earlier trees, unless it shares them with the first, and then its new ones."""
        for member, (trees, count) in zip(self.members, snapshot, strict=True):
            old, new = member.parts(trees[:count])
            for features, own in (old, new) if self._own_starts or member is self.members[0] else (new,):
                yield replace(member.start, features=features, trees=own)


def members_of(model: Model | None, count: int) -> list[Model] | None:
    """The several models that `model` is the average of, if there are `count` and they have as many trees each."""
    if model is None or count == 1 or metadata.chosen_parameters(model).get("n_models") != count:
        return None
    trees, width = list(model.trees), model.trees.leaves.shape[1]
    a_round = len(model.base_score) // width
    if not trees or len(trees) != model.rounds * count * a_round:
        return None
    members = []
    for number in range(count):
        own = Trees.pack([tree for at, tree in enumerate(trees) if at // a_round % count == number], width)
        own.leaves[...] *= count
        features, merged = merge([(model.features, own)])
        members.append(replace(model, features=features, trees=merged))
    return members


def _is_tree_parallel_quicker(train_set: TrainingSet, settings: Settings, members: int, pool: ThreadPool) -> bool:
    """Whether a thread for each tree beats all threads on one. A memory limit does not allow for the copies."""
    if not isinstance(train_set.partitions, InMemoryPartitions):
        return False
    trees = members * (1 if settings.vector_leaves else train_set.outputs)
    shared_out = 1 + train_set.bins.rows / 150_000 + len(train_set.features) / 100  # the speed-up with threads to spare
    return trees / -(-trees // pool.threads) > shared_out and not settings.memory_limit


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else sum(arrays[1:], arrays[0]) / len(arrays)
