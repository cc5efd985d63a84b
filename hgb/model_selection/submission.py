"""The columns of a submission file, laid out like a sample if there is one."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from hgb.dataset.side_columns import as_written
from hgb.errors import InputError
from hgb.explain.input_columns import values_of
from hgb.io.open_source import open_source
from hgb.io.read_options import DEFAULT_OPTIONS
from hgb.table.column_names import Names, listed
from hgb.table.levels import all_numerals, level
from hgb.table.table import Column


@dataclass(frozen=True)
class Unlabelled:
    """What a submission needs to know of the test data."""

    rows: int
    ids: dict[str, Column]
    names: list[str]  # of all its columns


@dataclass(frozen=True)
class SampleSubmission:
    ids: dict[str, Column]
    values: dict[str, Column]
    order: np.ndarray | slice  # the test row for each of its rows

    def shows_labels(self, classes: list[str]) -> bool:
        """Whether it holds a class that is a word, so that a number would be refused."""
        shown = set(map(level, set(values_of(next(iter(self.values.values()))))))
        return not all_numerals(list(shown & set(map(level, classes))))


def read_sample(sample: Any, test: Unlabelled, outputs: int) -> SampleSubmission:
    """Its last columns are the predictions: one, or one for each of `outputs`. Those before them are ids."""
    source = open_source(sample, DEFAULT_OPTIONS)
    found = as_written(source, Names(source.names, source.label).names)
    own = {name.casefold(): name for name in test.ids}
    keys = {name: own[name.casefold()] for name in found if name.casefold() in own}
    if not keys and len(found) - max(len(own), 1) in (1, outputs):
        keys = dict(zip(found, test.ids or [""], strict=False))
    values = {name: column for name, column in found.items() if name not in keys}
    if len(values) not in (1, outputs):
        raise InputError(
            f"The sample has {len(values)} columns to fill ({listed(list(values))}), but the model gives {outputs}."
        )
    rows = len(values_of(next(iter(found.values()))))
    if rows != test.rows:
        raise InputError(f"The sample has {rows:,} rows, but the test data has {test.rows:,}.")
    ids = {name: found[name] for name in keys}
    if test.ids and keys:
        return SampleSubmission(ids, values, _matching(list(ids.values()), [test.ids[name] for name in keys.values()]))
    if shared := [name for name in test.names if name.casefold() in map(str.casefold, keys)]:
        raise InputError(f"Name the column {shared[0]!r} as `id`, so that the sample's rows can be matched by it.")
    return SampleSubmission(ids, values, slice(None))


def _matching(wanted: list[Column], present: list[Column]) -> np.ndarray | slice:
    sought, keys = (list(zip(*(map(level, values_of(c)) for c in side), strict=True)) for side in (wanted, present))
    if sought == keys:
        return slice(None)
    places = {key: row for row, key in enumerate(keys)}
    if absent := [", ".join(key) for key in sought if key not in places]:
        raise InputError(f"The test data lacks {len(absent):,} of the sample's ids: {listed(absent, 3)}.")
    if len(set(sought)) < len(sought):
        raise InputError("The sample's rows are in another order than the test data's, and their ids are not unique.")
    return np.array([places[key] for key in sought])


def fill(sample: SampleSubmission, predictions: dict[str, np.ndarray], by_name_only: bool) -> dict[str, Any]:
    """A column such as `Class_2` stands for the prediction called `2`. If no name matches, they pair up in order."""
    if len(sample.values) != len(predictions):
        raise InputError(
            f"The sample has {len(sample.values)} columns to fill ({listed(list(sample.values))}), "
            f"but there are {len(predictions)} to write ({listed(list(predictions))})."
        )
    meant = [_meant(name, list(predictions)) for name in sample.values]
    if len(predictions) == 1 or not (by_name_only or any(meant)):
        meant = list(predictions)
    if set(meant) != set(predictions):
        raise InputError(
            f"The sample's columns ({listed(list(sample.values))}) do not match {listed(list(predictions))}."
        )
    return sample.ids | {name: predictions[own][sample.order] for name, own in zip(sample.values, meant, strict=True)}


def _meant(column: str, names: list[str]) -> str:
    """The name that is the column's, or else the longest that it ends in."""
    text = level(column)
    endings = [
        name for name in names if re.search(rf"(?<![\d.]){re.escape(level(name))}$", text, re.IGNORECASE) is not None
    ]
    return max(endings, key=lambda name: (level(name) == text, len(name)), default="")
