"""Columns that look like ids, or that give the target away."""

import re
from collections.abc import Iterator

import numpy as np

from hgb.dataset.labelled_table import LabelledTable
from hgb.dataset.storage.paged_table import within
from hgb.losses.loss import columns
from hgb.model.model import Model
from hgb.model.tree_importance import tree_importance
from hgb.table.table import Categories, Column, Numbers, is_missing, take

_FEWEST_ROWS, _MOST_ROWS = 50, 50_000
_SUSPECTS = 5  # the columns with the most gain
_REPEATS = 0.05  # the share of an id's values that may be repeats
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uuid|row)$|^unnamed)|[a-z]I[dD]$")


def find(data: LabelledTable, model: Model) -> Iterator[str]:
    """Notices about the data that `model` was trained on. A sample decides, so the rows may be in pages."""
    table, random = data.training_table, np.random.default_rng(0)
    if table.rows < _FEWEST_ROWS:
        return
    rows = np.sort(random.choice(table.rows, min(table.rows, _MOST_ROWS), replace=False))
    names = table.schema.names
    most_gain = [
        model.schema.names[at] for at in np.argsort(-tree_importance(model, "gain"), kind="stable")[:_SUSPECTS]
    ]
    suspects = [names.index(name) for name in most_gain]
    for index in range(len(names)) if table.matrix is None else sorted({0, *suspects}):
        is_text = table.schema.columns[index].shown_kind == "text"
        if not is_text and _looks_like_id(names[index], table.take_column(index, rows), table.rows):
            yield (
                f"Column {names[index]!r} looks like an id: nearly every row has its own value. "
                "If it is one, name it in `ignore`."
            )
    shuffle = random.permutation(len(rows))  # since ties keep this order
    y = _targets_of(data, rows)[shuffle]
    for index in suspects:
        order = _order(take(table.take_column(index, rows), shuffle))
        if any(_follows(target[order], model.classes is not None) for target in columns(y).T):
            yield (
                f"Column {names[index]!r} predicts the target almost perfectly by itself. "
                "If it is not known when predictions are made, the score is too good: name it in `ignore`."
            )


def _targets_of(data: LabelledTable, rows: np.ndarray) -> np.ndarray:
    if not data.paged:
        return data.targets.y[rows]
    parts = data.paged.partitions.map(lambda page: page.targets().y[within(rows, page.first_row, page.rows)])
    return np.concatenate(parts)


def _looks_like_id(name: str, sample: Column, rows: int) -> bool:
    if isinstance(sample, Categories):
        values = sample.codes
    elif isinstance(sample, Numbers) and not (is_missing(sample).any() or (sample.values[:_FEWEST_ROWS] % 1).any()):
        values = sample.values
        is_counter = float(values.max()) - float(values.min()) < 2 * rows
        if not (is_counter or _ID_NAME.search(name)):
            return False
    else:
        return False
    # A sample shows a repeat only if it holds both rows.
    return len(values) - len(np.unique(values)) <= _REPEATS * len(values) ** 2 / rows


def _order(column: Column) -> np.ndarray:
    return np.lexsort((column.codes if isinstance(column, Categories) else column.values, is_missing(column)))


def _follows(target: np.ndarray, has_classes: bool) -> bool:
    """Whether neighbours in a column's order differ far less in their targets than any two rows do."""
    _, codes, counts = np.unique(target, return_inverse=True, return_counts=True)
    if has_classes or len(counts) <= 2:
        # Even a perfect column has one change of class for each class.
        changes = np.count_nonzero(np.diff(codes)) - (len(counts) - 1)
        by_chance = len(codes) - (counts**2).sum() / len(codes)
        return bool(by_chance >= 20 and changes < 0.03 * by_chance)
    ranks = (np.cumsum(counts) - counts / 2)[codes]
    return bool(np.mean(np.diff(ranks) ** 2) < 0.01 * 2 * ranks.var())
