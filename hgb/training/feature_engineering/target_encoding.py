"""Target statistics and counts of categories, without a leak.

Rows are assigned to time buckets by their times, or else by a hash. A training row's statistic averages only the rows
of earlier buckets, so it never holds the row's own target; new rows get the average of all. Both are sums, whatever
order rows come in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hgb.binning.binarize import Edges, bin_columns
from hgb.binning.column_views import column_views
from hgb.binning.derived_features import TargetStatistic, combinations
from hgb.builders.row_state.partitioned_labels import page_labels
from hgb.builders.row_state.train_masks import TrainMask, page_mask, row_draws
from hgb.dataset.bin_mapper import BinMapper, Read
from hgb.dataset.partitions import InMemoryPartitions, Partitions
from hgb.dataset.storage.paged_partitions import Page, WorkerPages
from hgb.jit.decorators import kernel
from hgb.jit.exact_sum import round_for_exact_sum
from hgb.jit.structs import Float32Array2D, Float64Array2D, Int32Array, Int64Array, Struct
from hgb.jit.thread_pool import ThreadPool
from hgb.losses.loss import Labels, Loss, Summable
from hgb.table.table import Numbers, Schema
from hgb.utils import system_memory

TIME_BUCKETS = 32
PRIOR_ROWS = 2.0  # each level is shrunk towards the overall mean as if by this many rows
MOST_CHANNELS = 8  # of a target with more classes or columns, statistics follow those that vary most


@dataclass(frozen=True)
class TargetEncoder:
    """What each row adds to its key's sums."""

    encoder: Callable[[Labels], np.ndarray]
    channels: np.ndarray
    names: list[str]
    means: np.ndarray
    unit: float  # the mean weight, which counts as one row against the prior
    bounds: np.ndarray  # on the sum of each term's magnitudes

    @classmethod
    def of(cls, loss: Loss, labels: Summable, outputs: int, most: int = MOST_CHANNELS) -> TargetEncoder:
        """`labels` are those of the training rows."""
        encoder, rows = loss.encoder(labels, outputs), labels.row_count()
        means = labels.mean(lambda part: encoder(part).T)
        variances = labels.mean(
            lambda part: map(lambda column, mean: (column - mean) ** 2, encoder(part).T, means, strict=True)
        )
        channels = np.sort(np.argsort(-variances, kind="stable")[:most])
        names = ["mean target" + f" {channel}" * (len(means) > 1) for channel in channels]
        bounds = rows * np.append(np.sqrt(variances[channels]), 1)
        return cls(encoder, channels, names, means[channels], labels.total_weight() / rows, bounds)

    def terms(self, labels: Labels, train_mask: np.ndarray | None) -> np.ndarray:
        """For each row, its weighted targets less their means and then its weight; zeros if it is held out."""
        rows, terms = slice(None) if train_mask is None else train_mask, np.zeros((len(labels.y), len(self.bounds)))
        learned = labels.take(rows)
        if len(learned.y):
            own = np.ones((len(learned.y), len(self.bounds)))
            own[:, :-1] = self.encoder(learned)[:, self.channels] - self.means
            if learned.weight is not None:
                own *= learned.weight[:, None] / self.unit
            terms[rows] = round_for_exact_sum(own, self.bounds)
        return terms


def prepare(page: Page, encoder: TargetEncoder, seed: int, train_mask: TrainMask | None, by_period: Any) -> None:
    """Give each row its terms and its bucket. Rows of one group share a bucket, so they do not see each other."""
    mask = None if train_mask is None else page_mask(page, train_mask)
    if by_period is None:
        buckets = (row_draws(page, seed, 2) * TIME_BUCKETS).astype(np.uint8)
    else:
        buckets = by_period[page["period"]]
    if mask is not None:
        buckets[~mask] = TIME_BUCKETS  # after all others
    page["buckets"], page["terms"] = buckets, encoder.terms(page_labels(page), mask)


class _Running(Struct):
    order: Int64Array
    starts: Int64Array
    codes: Int32Array
    terms: Float64Array2D
    sums: Float64Array2D  # by code: each channel, then the weight
    out: Float32Array2D  # (channels, rows)


@kernel
def _run_through(job: _Running) -> None:
    channels = len(job.out)
    for bucket in range(TIME_BUCKETS + 1):
        for at in range(job.starts[bucket], job.starts[bucket + 1]):
            row = job.order[at]
            sums = job.sums[job.codes[row]]
            for channel in range(channels):
                job.out[channel, row] = sums[channel] / (sums[channels] + PRIOR_ROWS)
        for at in range(job.starts[bucket], job.starts[bucket + (bucket < TIME_BUCKETS)]):
            row = job.order[at]
            sums = job.sums[job.codes[row]]
            for channel in range(channels + 1):
                sums[channel] += job.terms[row, channel]


def _run_in_order(page: Page, keys: int) -> np.ndarray:
    """As `_run_by_buckets`, for a page that has all the rows and so needs no table by bucket."""
    buckets, terms = page["buckets"], page["terms"]
    job = _Running(codes=page["codes"], terms=terms, out=page["running"], sums=np.zeros((keys, terms.shape[1])))
    job.order = page.reused("slot order", lambda: np.argsort(buckets, kind="stable"))
    job.starts = page.reused("slot starts", lambda: np.cumsum([0, *np.bincount(buckets, minlength=TIME_BUCKETS + 1)]))
    _run_through(job)
    return job.sums


def _run_by_buckets(partitions: Partitions, keys: int, channels: int, cells: int) -> np.ndarray:
    """Write each row's statistics from the buckets before its own, and return each key's sums over all."""
    system_memory.release()
    before, step = np.zeros((keys, channels + 1)), max(1, cells // (keys * (channels + 1)))
    for first in range(0, TIME_BUCKETS + 1, step):
        count = min(step, TIME_BUCKETS + 1 - first)
        by_bucket: Any = sum(partitions.call(_sum_buckets, first, count, before.shape))
        running = np.cumsum([before, *by_bucket], axis=0)
        partitions.map(_write_buckets, first, shrunk(running[:-1]))
        before = running[-1].copy()
    return before


def _in_buckets(page: Page, first: int, count: int, keys: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """The rows in some buckets, and their places in a table by bucket and key."""
    buckets = page["buckets"]
    rows = slice(None) if count > TIME_BUCKETS else np.flatnonzero((buckets >= first) & (buckets < first + count))
    return rows, (buckets[rows] - first).astype(np.int64) * keys + page["codes"][rows]


def _sum_buckets(worker_pages: WorkerPages, first: int, count: int, shape: tuple[int, int]) -> np.ndarray:
    sums = np.zeros((worker_pages.threads, shape[1], count * shape[0]))

    def add(page: Page, thread: int) -> None:
        rows, places = _in_buckets(page, first, count, shape[0])
        for total, terms in zip(sums[thread], page["terms"][rows].T, strict=True):
            np.add.at(total, places, terms)

    worker_pages.parallel_map(add)
    return sums.sum(axis=0).T.reshape(count, *shape)


def _write_buckets(page: Page, first: int, values: np.ndarray) -> None:
    rows, places = _in_buckets(page, first, *values.shape[:2])
    running = page.writable("running")
    running[:, rows] = values.reshape(-1, values.shape[2])[places].T
    page["running"] = running


def _page_keys(page: Page, schema: Schema, indices: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of a page's levels or pairs of levels, and each row's place among them."""
    columns = page.column_cache(schema)

    def make() -> tuple[np.ndarray, np.ndarray]:
        keys, places = combinations(columns, indices)
        if len(keys) > page.rows:
            keys, places = keys[places], np.arange(page.rows)
        distinct, numbers = np.unique(keys, return_inverse=True)
        return distinct, numbers.astype(np.int32).take(places)

    return columns.shared(("numbered", indices), make)


def _union(parts: list[np.ndarray]) -> np.ndarray:
    """Of sorted arrays of distinct keys."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    keys = np.sort(np.concatenate(parts))
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _store_keys(worker_pages: WorkerPages, schema: Schema, indices: tuple[int, ...]) -> np.ndarray:
    found = [np.zeros(0, np.uint64)] * worker_pages.threads

    def add(page: Page, thread: int) -> None:
        found[thread] = _union([found[thread], _page_keys(page, schema, indices)[0]])

    worker_pages.parallel_map(add)
    return _union(found)


def _number(page: Page, schema: Schema, indices: tuple[int, ...], keys: np.ndarray, channels: int) -> np.ndarray:
    """Give each row its key's place, and return the training rows of each key."""
    own, codes = _page_keys(page, schema, indices)
    if len(own) < len(keys):
        codes = np.searchsorted(keys, own).astype(np.int32).take(codes)
    page.replace_array("codes", codes)
    page.replace_array("running", np.zeros((channels, page.rows), np.float32))
    return np.bincount(codes, page["terms"][:, -1] > 0, len(keys))


def bins_of(values: list[np.ndarray], edges: list[np.ndarray], pool: ThreadPool) -> np.ndarray:
    views = column_views([Numbers(column) for column in values])
    return bin_columns(views.records, Edges(edges), len(values[0]), pool)


def shrunk(sums: np.ndarray) -> np.ndarray:
    """The statistics that sums of terms give."""
    return (sums[..., :-1] / (sums[..., -1:] + PRIOR_ROWS)).astype(np.float32)


def _running(channel: int, page: Page) -> Numbers:
    return Numbers(page["running"][channel])


def _others(counts: np.ndarray, page: Page) -> Numbers:
    """A new row is not among those counted, so a training row does not count itself."""
    return Numbers(counts.take(page["codes"]) - (page["terms"][:, -1] > 0))


def _add_bins(page: Page, indices: tuple[int, ...], reads: list[Read], edges: list[np.ndarray]) -> None:
    page["statistics", indices] = bins_of([read(page).values for read in reads], edges, page.pool)


def features_of(
    indices: tuple[int, ...],
    names: list[str],
    keys: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    edges: list[np.ndarray],
) -> list[TargetStatistic]:
    """From each key's sums and count over all the training rows."""
    seen = counts > 0
    by_key = [*shrunk(np.vstack([sums[seen], np.zeros(sums.shape[1])])).T, np.append(counts[seen], 0)]
    keys, parts = keys[seen], zip([*names, "count"], bins_of(by_key, edges, ThreadPool(1)), edges, strict=True)
    return [TargetStatistic(list(indices), name, keys, own[: len(keys) + 1].copy(), cuts) for name, own, cuts in parts]


def encode(
    partitions: Partitions,
    schema: Schema,
    indices: tuple[int, ...],
    names: list[str],
    bin_mapper: BinMapper,
    cells: int,
) -> list[TargetStatistic]:
    """A feature for each of `names` and one of counts, from pages that are prepared. A pass may sum `cells` values.

    The rows' bins are left in the pages' arrays ("statistics", indices).
    """
    keys = _union(partitions.call(_store_keys, schema, indices))
    counts = partitions.sum(_number, schema, indices, keys, len(names))
    if isinstance(partitions, InMemoryPartitions):
        sums = _run_in_order(partitions.page, len(keys))
    else:
        sums = _run_by_buckets(partitions, len(keys), len(names), cells)
    reads: list[Read] = [partial(_running, channel) for channel in range(len(names))]
    reads.append(partial(_others, counts))
    edges = bin_mapper.edges(reads)
    partitions.map(_add_bins, indices, reads, edges)
    return features_of(indices, names, keys, sums, counts, edges)
