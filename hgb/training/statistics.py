"""Target statistics and counts of categories, without a leak.

Rows are dealt into time slots by a hash. A training row's statistic averages only the rows of earlier slots, so it
never holds the row's own target; new rows get the average of all. Both are sums, whatever order rows come in.
"""

from dataclasses import dataclass

import numpy as np

from hgb.data.binning import Edges, bin_columns
from hgb.data.derived import Statistic, combinations
from hgb.data.features import Columns
from hgb.data.quantiles import choose_edges
from hgb.data.readers import Readers
from hgb.data.table import Numbers
from hgb.runtime.kernel import task
from hgb.runtime.random import uniforms
from hgb.runtime.struct import Floats, Floats2, Int32s, Ints, Singles2, Struct
from hgb.runtime.team import Team

SLOTS = 32
PRIOR_ROWS = 2.0  # each level is shrunk towards the overall mean as if by this many rows


@dataclass(frozen=True)
class Timeline:
    """The training rows in order of their slots, followed by the held-out rows."""

    order: np.ndarray
    starts: np.ndarray

    @classmethod
    def deal(cls, seed: int, rows: int, group: np.ndarray | None, training: np.ndarray | None) -> "Timeline":
        """The rows of a group share a slot, so they do not see each other."""
        draws = uniforms(seed, 2, rows) if group is None else uniforms(seed, 2, int(group.max()) + 1)[group]
        slots = (draws * SLOTS).astype(np.uint8)
        if training is not None:
            slots[~training] = SLOTS
        return cls(np.argsort(slots, kind="stable"), np.cumsum([0, *np.bincount(slots, minlength=SLOTS + 1)]))


class _Running(Struct):
    order: Ints
    starts: Ints
    codes: Int32s
    weight: Floats
    targets: Floats2  # (rows, channels), less their means
    sums: Floats2  # by code: each channel, then the weight
    out: Singles2  # (channels, rows)


@task
def _run_through(job: _Running, _: int, __: int) -> None:
    channels = job.targets.shape[1]
    for slot in range(SLOTS + 1):
        for at in range(job.starts[slot], job.starts[slot + 1]):
            row = job.order[at]
            sums = job.sums[job.codes[row]]
            for channel in range(channels):
                job.out[channel, row] = sums[channel] / (sums[channels] + PRIOR_ROWS)
        for at in range(job.starts[slot], job.starts[slot + (slot < SLOTS)]):
            row = job.order[at]
            sums = job.sums[job.codes[row]]
            for channel in range(channels):
                sums[channel] += job.weight[row] * job.targets[row, channel]
            sums[channels] += job.weight[row]


def number_keys(columns: Columns, indices: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the levels or pairs of levels, and each row's place among them."""

    def make() -> tuple[np.ndarray, np.ndarray]:
        keys, places = combinations(columns, indices)
        distinct, numbers = np.unique(keys, return_inverse=True)
        return distinct, numbers.astype(np.int32).take(places)

    return columns.shared(("numbered", indices), make)


def _bin(
    values: list[np.ndarray], team: Team, edges: list[np.ndarray] | None = None, max_bins: int = 0
) -> tuple[np.ndarray, list[np.ndarray]]:
    readers = Readers(len(values))
    for position, column in enumerate(values):
        readers.set_column(position, Numbers(column))
    edges = edges or choose_edges(readers.records, len(values[0]), None, max_bins, team)
    return bin_columns(readers.records, Edges(edges), len(values[0]), team), edges


def encode(
    columns: Columns,
    indices: tuple[int, ...],
    targets: np.ndarray,
    names: list[str],
    weight: np.ndarray,
    timeline: Timeline,
    max_bins: int,
    team: Team,
) -> tuple[list[Statistic], np.ndarray]:
    """A feature for each column of `targets` and one of counts, with the bins of the rows. Held-out rows weigh 0."""
    keys, codes = number_keys(columns, indices)
    channels, rows = targets.shape[1], len(codes)
    job = _Running(order=timeline.order, starts=timeline.starts, codes=codes, weight=weight, targets=targets)
    job.sums, job.out = np.zeros((len(keys), channels + 1)), np.empty((channels, rows), np.float32)
    _run_through(job)
    seen = job.sums[:, channels] > 0
    sums = np.vstack([job.sums[seen], np.zeros(channels + 1)])
    counts = np.bincount(codes, weight > 0, len(keys))
    by_key = [
        *(sums[:, :channels] / (sums[:, channels:] + PRIOR_ROWS)).T.astype(np.float32),
        np.append(counts[seen], 0),
    ]
    # A new row is not among those counted, so a training row does not count itself.
    bins, edges = _bin([*job.out, counts.take(codes) - (weight > 0)], team, max_bins=max_bins)
    key_bins, keys = _bin(by_key, team, edges)[0], keys[seen]
    parts = zip([*names, "count"], key_bins, edges, strict=True)
    return [Statistic(list(indices), name, keys, own[: len(sums)].copy(), cuts) for name, own, cuts in parts], bins
