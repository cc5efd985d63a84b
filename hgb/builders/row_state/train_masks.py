"""Which rows are learned from. A large table has a rule that each partition applies, in place of an entry a row."""

from dataclasses import dataclass

import numpy as np

from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.rng import uniforms, uniforms_at


def row_draws(page: Page, seed: int, stream: int) -> np.ndarray:
    """A number in [0, 1) for each row, which the rows of a group share."""
    group_ids = page.get("group_ids")
    return (
        uniforms(seed, stream, page.rows, page.first_row) if group_ids is None else uniforms_at(seed, stream, group_ids)
    )


@dataclass(frozen=True, kw_only=True)
class RowRule:
    heavy_rows: tuple[int, ...] = ()  # which are never held out
    kept: tuple[int, ...] = ()  # classes that would otherwise have no training row

    def _drawn(self, page: Page) -> np.ndarray:
        raise NotImplementedError

    def mask(self, page: Page) -> np.ndarray:
        train_mask = self._drawn(page)
        train_mask[[row - page.first_row for row in self.heavy_rows if 0 <= row - page.first_row < page.rows]] = True
        return train_mask | np.isin(page["label"], self.kept) if self.kept else train_mask


@dataclass(frozen=True)
class HashedSplit(RowRule):
    """Holds out the rows whose draws lie in an interval. A table this large needs no strata to be cut fairly."""

    seed: int
    low: float
    high: float

    def _drawn(self, page: Page) -> np.ndarray:
        draws = row_draws(page, self.seed, 0)
        return (draws < self.low) | (draws >= self.high)


@dataclass(frozen=True)
class LaterRows(RowRule):
    """Holds out the periods from `first` on."""

    first: int

    def _drawn(self, page: Page) -> np.ndarray:
        return page["period"] < self.first


@dataclass(frozen=True)
class HeldOutGroups:
    ids: np.ndarray

    def mask(self, page: Page) -> np.ndarray:
        return np.isin(page["group_ids"], self.ids, invert=True)


TrainMask = np.ndarray | RowRule | HeldOutGroups


def page_mask(page: Page, train_mask: TrainMask) -> np.ndarray:
    """A truth value for each of a page's rows."""
    return page.own(train_mask) if isinstance(train_mask, np.ndarray) else train_mask.mask(page)
