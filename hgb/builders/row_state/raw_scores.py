"""The running scores of a booster's rows, in their partitions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hgb.builders.row_partitioner import RowPartitioner
from hgb.dataset.partitions import Partitions, concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.structs import aligned
from hgb.model import serialization as model_file
from hgb.model.model import Model, merge
from hgb.model.trees import Tree, Trees
from hgb.table.table import Schema


class PicklableModel:
    """A model travels to a worker as its file."""

    def __init__(self, model: Model | bytes) -> None:
        self.model = model_file.from_bytes(model) if isinstance(model, bytes) else model

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return PicklableModel, (model_file.to_bytes(replace(self.model, metadata={})),)


class RawScores:
    """Each page has an array "scores", with a padded row for each output.

    A tree builder may put off adding its last tree. `flush` makes it do so.
    """

    def __init__(
        self, partitions: Partitions, schema: Schema, max_leaves: int, flush: Callable[[], None] = lambda: None
    ) -> None:
        self._partitions, self._schema, self._max_leaves, self._flush = partitions, schema, max_leaves, flush

    @property
    def partitions(self) -> Partitions:
        """With their scores up to date."""
        self._flush()
        return self._partitions

    @property
    def scores(self) -> np.ndarray:
        """(outputs, rows), in memory."""
        return concatenated(self.partitions.map(lambda page: page["scores"][:, : page.rows]), axis=1)

    def reset(self, start: Model) -> None:
        self.partitions.map(_reset, PicklableModel(start), self._schema)

    def add_trees(self, trees: list[Tree]) -> None:
        """Add trees that split on the pages' bins."""
        if trees:
            self.partitions.map(_add_trees, trees, max(self._max_leaves, *(len(tree.leaves) for tree in trees)))

    def add_init_trees(self, trees: list[Tree], init_model: Model) -> None:
        """Add trees that split on an earlier model's features."""
        features, packed = merge([(init_model.features, Trees.pack([tree._replace(round=0) for tree in trees]))])
        part = replace(init_model, features=features, trees=packed, base_score=0 * init_model.base_score, trends=())
        self.partitions.map(_add_model, PicklableModel(part), self._schema)


def new_scores(page: Page, outputs: int) -> np.ndarray:
    return aligned((outputs, page.bins.padded_rows), np.float64)


def _reset(page: Page, sent: PicklableModel, schema: Schema) -> None:
    start, offset = sent.model, page.get("label offset")
    scores = page.writable("scores") if "scores" in page.arrays else new_scores(page, len(start.base_score))
    if len(start.trees) or start.trends:
        first = 0
        for piece in page.table(schema).pieces():
            rows = slice(first, first + piece.rows)
            scores[:, rows] = start.scores(piece, None if offset is None else offset[rows], None, page.pool.threads).T
            first = rows.stop
    else:
        scores[:, : page.rows] = start.base_score[:, None] + (0 if offset is None else offset.T)
    page["scores"] = scores


def _add_trees(page: Page, trees: list[Tree], max_leaves: int) -> None:
    pool, scores = page.pool, page.writable("scores")
    partitioner = page.reused(("partition", max_leaves), lambda: RowPartitioner(page.bins, max_leaves, pool.threads))
    for tree in trees:
        partitioner.apply(tree, pool)
        partitioner.add_values(tree.leaves, scores, tree.output, pool)
    page["scores"] = scores


def _add_model(page: Page, sent: PicklableModel, schema: Schema) -> None:
    scores = page.writable("scores")
    scores[:, : page.rows] += sent.model.scores(page.table(schema), n_jobs=page.pool.threads).T
    page["scores"] = scores
