"""Rows in the order of time."""

from typing import Any

import numpy as np

from hgb.dataset import side_columns
from hgb.dataset.labelled_table import LabelledTable
from hgb.errors import InputError
from hgb.io.formats.arrays import is_dask
from hgb.io.read_options import ReadOptions
from hgb.table.column_names import Names
from hgb.training.training_set import PERIODS, TimeOrder, TrainingSet


def read_times(time: Any, data: Any, dataset: LabelledTable, options: ReadOptions) -> np.ndarray:
    """`time` is an array, or the name of a column of `data`, which `dataset` was read from."""
    return side_columns.ordered_values(side_columns.by_row(time, "time", data, dataset.table, options), "time")


def periods(times: np.ndarray, count: int, counted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Each row's place among `count` spans that hold about as many of the `counted` rows. Equal times share one."""
    ordered = np.sort(times[counted])
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    steps = np.arange(1, min(count, len(distinct)))
    # However many rows share a time, each span starts at a time of its own.
    starts = np.searchsorted(distinct, ordered[steps * len(ordered) // (len(steps) + 1)]) - steps
    starts = np.maximum.accumulate(starts.clip(0, len(distinct) - len(steps) - 1)) + steps
    return np.searchsorted(distinct[starts], times, side="right")


def in_time_order(train_set: TrainingSet, dataset: LabelledTable, time: Any, times: np.ndarray) -> TrainingSet:
    """`times` are those of all the rows of `dataset`, and `time` is what the user gave."""
    if dataset.rows < len(times) and (weight := dataset.all_targets.weight) is not None:
        times = times[weight > 0]
    found = periods(times, PERIODS)
    if not found.any():
        raise InputError("`time` is the same in every row, so it cannot tell later rows from earlier ones.")
    if train_set.targets.group is not None and train_set.loss.kind(train_set.outputs) == "ranking":
        _, firsts, queries = np.unique(np.asarray(dataset.targets.group), return_index=True, return_inverse=True)
        found = found[firsts][queries]  # so that no query is cut in two
    name = (Names(dataset.schema.names, "").get(time) or time) if isinstance(time, str) else None
    return train_set.in_time_order(TimeOrder(name), found)


def require_aligned(time: Any, data: Any, dataset: LabelledTable) -> None:
    """A Dask frame that is computed again may give its rows in another order."""
    if is_dask(data) and not (isinstance(time, str) and time in dataset.schema.names):
        raise InputError("With a Dask frame, `time` must be the name of one of the feature columns.")
