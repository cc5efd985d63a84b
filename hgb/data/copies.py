"""Finding rows that are copies of each other, as after oversampling or a careless join."""

import numpy as np

from hgb.data.bins import Bins
from hgb.data.table import Categories, Table
from hgb.runtime.kernel import task
from hgb.runtime.ops import convert, load, store
from hgb.runtime.random import derive
from hgb.runtime.struct import Ints, Struct


class _Hashing(Struct):
    bins: Bins
    hashes: Ints


@task
def _hash_rows(job: _Hashing, _: int, __: int) -> None:
    """A sum of a random factor times each bin, so that sparse and dense bins find the same rows equal."""
    bins, hashes = job.bins, job.hashes
    for column in range(len(bins.columns)):
        factor = derive(0, column)
        for row in range(0, len(hashes), 16):
            store(hashes, row, load(hashes, row, 16) + convert(load(bins.columns[column], row, 16), np.int64) * factor)
    for column in range(len(bins.zero_bins)):
        factor = derive(0, column)
        for index in range(bins.starts[column], bins.starts[column + 1]):
            change = convert(load(bins.stored_bins, index, 1), np.int64) - bins.zero_bins[column]
            store(hashes, bins.stored_rows[index], load(hashes, bins.stored_rows[index], 1) + change * factor)


def copies(bins: Bins, table: Table, y: np.ndarray) -> np.ndarray | None:
    """For each row, the first row like it; or None if rows repeat no more than chance explains.

    Rows that are alike by chance often differ in their targets, which copies never do.
    """
    job = _Hashing(bins=bins, hashes=np.zeros(bins.padded_rows, np.int64))
    _hash_rows(job)
    hashes = job.hashes[: bins.rows]
    for column in table.columns:  # rare levels share a bin
        if isinstance(column, Categories) and len(column.levels) < bins.rows:
            hashes = hashes * 0x2545F4914F6CDD1D + column.codes
    distinct = np.count_nonzero(np.diff(np.sort(hashes))) + 1
    if not 50 <= distinct < 0.97 * bins.rows:
        return None
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    originals, values = firsts[numbers], y.reshape(len(y), -1)
    by_chance = (values != values[::-1]).any(axis=1).mean()
    differing = (values != values[originals]).any(axis=1).sum() / (bins.rows - distinct)
    return originals if differing <= 0.1 * by_chance else None
