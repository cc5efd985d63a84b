"""Choosing rows to hold out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.builders.row_state.row_groups import GroupCounts
from hgb.builders.row_state.train_masks import HashedSplit, HeldOutGroups, LaterRows, RowRule, TrainMask, page_mask
from hgb.dataset import duplicates
from hgb.dataset.partitions import concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.rng import uniforms
from hgb.training.auto.outliers import heavy_rows
from hgb.training.training_set import TrainingSet


def positions(rows: int, seed: int, strata: np.ndarray | None = None, group: np.ndarray | None = None) -> np.ndarray:
    """A number in [0, 1) for each row, spread evenly within each stratum and shared by the rows of a group.

    The rows within any interval of these numbers are therefore a fair sample of about that fraction.
    """
    if group is not None:
        _, firsts, codes = np.unique(group, return_index=True, return_inverse=True)
        return positions(len(firsts), seed, None if strata is None else strata[firsts])[codes]
    draws = uniforms(seed, 0, rows).astype(np.float64)
    strata = np.zeros(rows, np.int64) if strata is None else strata
    keys = np.sort(strata << 53 | (draws * 2**22).astype(np.int64) << 31 | np.arange(rows))  # faster than argsort
    order, sorted_strata, sizes = keys & 2**31 - 1, keys >> 53, np.bincount(strata)
    ranks = np.arange(rows) - (np.cumsum(sizes) - sizes)[sorted_strata]
    draws[order] = (ranks + uniforms(seed, 1, len(sizes))[sorted_strata]) / sizes[sorted_strata]
    return draws


def _strata_count(train_set: TrainingSet) -> int:
    if train_set.loss.kind(train_set.outputs) == "survival":
        return 2
    return 0 if train_set.classes is None else len(train_set.classes)


def _strata(y: np.ndarray) -> np.ndarray:
    """Each row's class, or in survival whether it had its event."""
    return (y[:, 1] if y.ndim == 2 else y).astype(np.int64)


def strata_of(train_set: TrainingSet, rows: np.ndarray | None = None) -> np.ndarray | None:
    """Of some rows, or of all. None if the target has no strata."""
    if not _strata_count(train_set):
        return None
    return _strata(train_set.train.labels.take(slice(None) if rows is None else rows).y)


def _count_training(page: Page, train_mask: TrainMask, strata: int) -> np.ndarray:
    """The training rows of each stratum, or of the only one."""
    mask = page_mask(page, train_mask)
    return np.bincount(_strata(page["label"]), mask, strata) if strata else np.array([np.count_nonzero(mask)])


def _absent_strata(train_set: TrainingSet, train_mask: TrainMask) -> np.ndarray:
    """Those that have no training row."""
    strata = _strata_count(train_set)
    return (
        np.flatnonzero(train_set.partitions.sum(_count_training, train_mask, strata) == 0) if strata else np.arange(0)
    )


def _keeping(train_set: TrainingSet, rule: RowRule) -> RowRule:
    rule = replace(rule, heavy_rows=tuple(heavy_rows(train_set).tolist()))
    return replace(rule, kept=tuple(_absent_strata(train_set, rule).tolist()))


def _later_spans(train_set: TrainingSet, _: int, bounds: list[tuple[float, float]]) -> Iterator[TrainMask]:
    """Each runs to the last row, from the start of a period. The shortest comes first."""
    sizes = train_set.period_sizes()
    firsts = np.flatnonzero(sizes)[1:]
    later = 1 - np.cumsum(sizes)[firsts - 1] / sizes.sum()
    for first in dict.fromkeys(int(firsts[abs(later - high).argmin()]) for _, high in bounds):
        yield _keeping(train_set, LaterRows(first))


def describe_held_out(train_set: TrainingSet) -> str:
    if train_set.time and has_later_spans(train_set):
        return "later spans of " + (repr(train_set.time.name) if train_set.time.name else "time")
    return "random rows" if train_set.targets.group is None else "random groups"


def has_later_spans(train_set: TrainingSet) -> bool:
    return train_set.time is not None and len(np.flatnonzero(train_set.period_sizes())) > 1


def _hashed_masks(train_set: TrainingSet, seed: int, bounds: list[tuple[float, float]]) -> Iterator[TrainMask]:
    for low, high in bounds:
        yield _keeping(train_set, HashedSplit(seed, low, high))


def _row_masks(train_set: TrainingSet, seed: int, bounds: list[tuple[float, float]]) -> Iterator[TrainMask]:
    strata = strata_of(train_set)
    places = positions(train_set.bins.rows, seed, strata)
    for low, high in bounds:
        mask = (places < low) | (places >= high)
        if strata is not None:
            mask |= np.isin(strata, _absent_strata(train_set, mask))
        mask[heavy_rows(train_set)] = True
        yield mask


def _group_ids_in_strata(page: Page, strata: np.ndarray) -> np.ndarray:
    return np.unique(page["group_ids"][np.isin(_strata(page["label"]), strata)])


def _group_masks(train_set: TrainingSet, seed: int, bounds: list[tuple[float, float]]) -> Iterator[TrainMask]:
    """A group is in the stratum of its first row."""
    groups: GroupCounts = train_set.partitions.sum(GroupCounts.of, "group_ids")
    places = positions(len(groups.ids), seed, strata_of(train_set, groups.first_rows))
    for low, high in bounds:
        held_out = groups.ids[(places >= low) & (places < high)]
        kept = [train_set.group_ids_of(heavy_rows(train_set))]
        if len(absent := _absent_strata(train_set, HeldOutGroups(held_out))):
            kept += train_set.partitions.map(_group_ids_in_strata, absent)
        rule = HeldOutGroups(held_out[~np.isin(held_out, np.concatenate(kept))])
        yield (
            rule if train_set.bins.rows > duplicates.SORTED_ROWS else concatenated(train_set.partitions.map(rule.mask))
        )


def train_masks(train_set: TrainingSet, seed: int, fraction: float, folds: int) -> list[TrainMask]:
    """Up to `folds` masks that each hold out a different `fraction` of the rows. Too few rows give none.

    No group straddles a split, and every class stays among the training rows. So does a row whose weight dwarfs the
    rest, or it alone would be measured. The masks of a small table are arrays.
    """
    make: Any = _group_masks if train_set.mark_groups() else _row_masks
    if (
        train_set.bins.rows > duplicates.SORTED_ROWS
        and train_set.targets.group is None
        and not train_set.loss.couples_rows
    ):
        make = _hashed_masks
    if has_later_spans(train_set):
        make = _later_spans
    masks = make(train_set, seed, [(fold * fraction, (fold + 1) * fraction) for fold in range(folds)])
    return [mask for mask in masks if 0 < train_set.partitions.sum(_count_training, mask, 0)[0] < train_set.bins.rows]
