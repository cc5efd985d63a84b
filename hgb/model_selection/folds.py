"""Dividing rows into folds."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hgb.errors import InputError
from hgb.training.validation.time_order import periods


class Fold(NamedTuple):
    """Row positions, in rising order."""

    train: np.ndarray
    held_out: np.ndarray


def stratified_folds(
    count: int, random: np.random.Generator, strata: np.ndarray, group_ids: np.ndarray | None
) -> np.ndarray:
    """A fold number for each row. Each stratum is spread evenly; rows of one group stay together."""
    sizes, groups = np.ones(len(strata), np.int64), None
    if group_ids is not None:
        _, groups, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
        commonest_first = np.argsort(-np.bincount(strata)[strata], kind="stable")
        rarest = np.zeros(len(sizes), np.int64)
        rarest[groups[commonest_first]] = strata[commonest_first]  # the last assignment stays
        strata = rarest
    if len(sizes) < count:
        raise InputError(f"folds={count} is more than the {len(sizes):,} {'rows' if group_ids is None else 'groups'}.")
    order = random.permutation(len(sizes))
    order = order[np.lexsort((-sizes[order], strata[order]))]
    numbers = np.empty(len(sizes), np.int64)
    numbers[order] = np.arange(len(sizes)) % count
    return numbers if groups is None else numbers[groups]


def numbered(numbers: np.ndarray) -> list[Fold]:
    """Rows with a negative number are never held out."""
    distinct = np.unique(numbers[numbers >= 0])
    return [Fold(marked(numbers != number), marked(numbers == number)) for number in distinct]


def marked(mask: np.ndarray) -> np.ndarray:
    """The positions of some rows. A run keeps every row's for each fold, and 32 bits hold any."""
    return np.flatnonzero(mask).astype(np.int32)


def forward(times: np.ndarray, count: int, counted: np.ndarray) -> list[Fold]:
    """Each fold is a span of time, predicted from all the rows before it."""
    spans = periods(times, count + 1, counted)
    if spans.max() < count:
        raise InputError(f"folds={count} needs {count + 1} distinct values of `time`; there are {spans.max() + 1}.")
    return [Fold(marked(spans < span), marked(spans == span)) for span in range(1, count + 1)]


def listed(pairs: Iterable[object], rows: int) -> list[Fold]:
    """The user's own (training rows, held-out rows), as positions or as masks."""
    folds = []
    for number, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"`folds` item {number} must be a pair: (training rows, held-out rows).")
        fold = Fold(*(_positions(side, rows, number) for side in pair))
        if len(both := np.intersect1d(*fold, assume_unique=True)):
            raise InputError(
                f"`folds` item {number} trains on {len(both):,} of its held-out rows; the first is row {both[0]}."
            )
        folds.append(fold)
    return folds


def _positions(side: ArrayLike, rows: int, number: int) -> np.ndarray:
    side = np.asarray(side)
    if side.dtype == bool and side.shape == (rows,):
        return marked(side)
    if side.ndim != 1 or not len(side) or side.dtype.kind not in "iu" or side.min() < 0 or side.max() >= rows:
        raise InputError(f"Each side of `folds` item {number} must be a mask, or row positions from 0 to {rows - 1}.")
    if len(positions := np.unique(side).astype(np.int32)) < len(side):
        raise InputError(f"`folds` item {number} lists a row twice. Use sample_weight for repeats.")
    return positions
