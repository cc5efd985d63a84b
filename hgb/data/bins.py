"""A table's bins, column by column: every row's, or for sparse columns only those of the stored values."""

from collections.abc import Sequence

import numpy as np

from hgb.data.binning import WORD, first_at_or_after
from hgb.runtime.kernel import helper
from hgb.runtime.ops import splat, store
from hgb.runtime.struct import Bytes, Bytes2, Int32s, Ints, Struct, address_of, aligned, round_up


class Bins(Struct):
    rows: int
    sparse: bool
    columns: Bytes2  # dense
    starts: Ints  # sparse: each column's range in the next two
    stored_rows: Int32s
    stored_bins: Bytes
    zero_bins: Bytes  # sparse: the bin of each column's other rows
    rows_address: int

    @classmethod
    def dense(cls, columns: np.ndarray, rows: int) -> "Bins":
        return cls(rows=rows, columns=columns)

    @classmethod
    def stored(
        cls, rows: int, starts: np.ndarray, stored_rows: np.ndarray, bins: np.ndarray, zero_bins: np.ndarray
    ) -> "Bins":
        made = cls(
            rows=rows, sparse=True, starts=starts, stored_rows=stored_rows, stored_bins=bins, zero_bins=zero_bins
        )
        made.rows_address = address_of(stored_rows)
        return made

    @property
    def padded_rows(self) -> int:
        return round_up(self.rows, WORD)

    def stack(self, extra: np.ndarray, keep: Sequence[int]) -> "Bins":
        """The dense columns `keep`, followed by `extra`."""
        columns = aligned((len(keep) + len(extra), self.padded_rows), np.uint8)
        np.take(self.columns, keep, axis=0, out=columns[: len(keep)], mode="clip")
        columns[len(keep) :] = extra
        return Bins.dense(columns, self.rows)


@helper
def column_part(bins: Bins, column: int, start: int, stop: int, scratch: Bytes) -> Bytes:
    """A column's bins from row `start` on, valid as far as `stop`. Both are multiples of a word."""
    if not bins.sparse:
        return bins.columns[column][start:]
    zeros = splat(bins.zero_bins[column], np.uint8, WORD)
    for at in range(0, stop - start, WORD):
        store(scratch, at, zeros)
    first, last = bins.starts[column], bins.starts[column + 1]
    for index in range(first + first_at_or_after(bins.rows_address + 4 * first, last - first, start), last):
        if bins.stored_rows[index] >= stop:
            break
        scratch[bins.stored_rows[index] - start] = bins.stored_bins[index]
    return scratch
