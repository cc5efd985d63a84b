"""Proposing columns for joint features and for finer bins, from what a trial has learned."""

from typing import Any

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.binning.column_features import may_merge_values
from hgb.binning.features import Levels, Number
from hgb.io.formats.arrays import is_sparse
from hgb.jit.rng import uniforms
from hgb.losses.loss import gradients_at
from hgb.table.table import is_missing
from hgb.training.ensembles.boosting import Boosting
from hgb.training.feature_engineering.pair_search import gain_fractions
from hgb.training.feature_engineering.pipeline import FeaturePipeline
from hgb.training.feature_engineering.point_sample import MOST_COORDINATES
from hgb.training.training_set import TrainingSet

_TESTED_COLUMNS, _TESTED_ROWS = 4, 50_000
_FINE_COLUMNS = 2
_SIGNIFICANT = 4.0  # standard errors


def column_gains(trial: Boosting) -> dict[int, float]:
    """The columns in use, most useful first."""
    gains: dict[int, float] = {}
    for feature, fraction in gain_fractions(trial).items():
        for column, share in zip(feature.inputs, feature.shares, strict=True):
            gains[column] = gains.get(column, 0) + fraction * share
    return dict(sorted(gains.items(), key=lambda item: -item[1]))


def joint_columns(trial: Boosting, train_set: TrainingSet, pipeline: FeaturePipeline) -> dict[str, float]:
    """The most useful columns that the constraints let meet, with their importance. Empty if there are not two."""
    if is_sparse(train_set.train.table.matrix):
        return {}
    usable = {feature.inputs[0] for feature in train_set.features if type(feature) in (Number, Levels)}
    gains = column_gains(trial)
    left = [column for column in gains if column in usable and pipeline.permits(column)][:MOST_COORDINATES]
    while left:
        chosen = [left.pop(0)]
        for column in left:
            chosen += [column] * pipeline.permits(*chosen, column)
        if len(chosen) > 1:
            total = sum(gains[column] for column in chosen)
            return {train_set.schema.names[at]: float(f"{max(gains[at] / total, 1e-9):.2g}") for at in chosen}
    return {}


def finely_varying(trial: Boosting, train_set: TrainingSet) -> list[str]:
    """Useful number columns in whose order neighbouring rows err alike. The bins then hide something."""
    bins = min(trial.settings.max_bins, MAX_BINS)
    coarse = {own.column for own in trial.train_set.features if type(own) is Number and may_merge_values(own, bins)}
    columns = [column for column in column_gains(trial) if column in coarse][:_TESTED_COLUMNS]
    if not columns or train_set.loss.couples_rows or is_sparse(train_set.train.table.matrix):
        return []
    rows = np.arange(0, train_set.bins.rows, train_set.bins.rows // _TESTED_ROWS + 1)
    rows = rows[np.argsort(uniforms(0, 9, len(rows)), kind="stable")]  # or the file's order would decide ties
    if train_set.mark_groups():  # the rows of a group err alike anyway
        rows = rows[np.sort(np.unique(train_set.group_ids_of(rows), return_index=True)[1])]
    errors = gradients_at(train_set.loss, train_set.train.labels.take(rows), trial.train.scores[:, rows])[1]
    errors /= max(abs(errors).max(), 1e-300)
    table, found = train_set.train.table.take(rows), {}
    for index in columns:
        column: Any = table.column(index)
        present = np.flatnonzero(~is_missing(column))
        ordered = errors[:, present[np.argsort(column.values[present], kind="stable")]]
        products = (ordered[:, 1:] * ordered[:, :-1]).sum(axis=0)
        found[train_set.schema.names[index]] = products.sum() / max(np.sqrt((products**2).sum()), 1e-300)
    return [name for name in sorted(found, key=lambda name: -found[name]) if found[name] > _SIGNIFICANT][:_FINE_COLUMNS]
