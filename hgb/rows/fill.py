"""Filling a node's histogram from rows in memory.

A large node is shared out by rows: each thread fills a histogram of its own, and these are merged tile by tile.
A small node is shared out by tiles, so that each is filled and searched while it is in the nearest cache.
"""

from typing import Any

import numpy as np

from hgb.data.bins import Bins
from hgb.rows.partition import Partition, copy, divide, words_of
from hgb.rows.sample import Sample
from hgb.runtime.kernel import Task, helper, invoke, task
from hgb.runtime.ops import atomic_add, count_bits, minimum, prefetch, where, write_set_bits
from hgb.runtime.struct import Bytes, Bytes2, Int32s, Int32s2, Ints, Ints2, Struct, aligned
from hgb.runtime.team import Team
from hgb.tree.grower import Grower
from hgb.tree.histogram import (
    BIN_WORDS,
    PACKED_ROWS,
    PACKED_TILE,
    PANEL,
    PREFETCH_ROWS,
    TILE,
    UNPACKED_WORDS,
    Layout,
    add_packed,
    add_wide,
    clear,
    fill,
    move,
    packed_cell,
    tile_of,
    unpack,
    wide_cell,
)

_SPARE = 128  # places after a list of rows that vector writes and prefetches may touch
_BLOCK = 1024
_SMALL_ROWS = 2048  # for each thread that can work; a node up to this size is shared out by tiles


class Filler(Struct):
    grower: Grower
    layout: Layout
    partition: Partition
    sample: Sample
    by_row: Bytes  # panel after panel; in each, a row's bins lie together
    last_stride: int
    pending_split: int  # not yet applied to the partition, or -1
    small_limit: int
    thread_rows: Int32s2
    gathered: Int32s  # a small node's rows
    gathered_count: Ints
    own: Ints2  # each thread's histogram; all zero between nodes
    own_used: Ints2
    packed: Ints2
    entry_starts: Ints  # sparse bins: each row's range of entries
    entries: Int32s  # the place of each entry's cell
    entry_heights: Bytes
    finish_cells: Task  # completes a merged tile, or 0

    def __init__(self, grower: Grower, partition: Partition, sample: Sample, threads: int) -> None:
        layout = grower.search.layout
        super().__init__(grower=grower, layout=layout, partition=partition, sample=sample)
        # By tiles, at most one thread a tile can work; by rows, every thread adds a histogram to merge.
        self.small_limit = 0 if partition.bins.sparse else _SMALL_ROWS * min(threads, len(layout.heights), 4)
        self.thread_rows = aligned((threads, partition.shard_rows + _SPARE), np.int32)
        self.gathered, self.gathered_count = aligned(self.small_limit + _SPARE, np.int32), aligned(16, np.int64)
        self.own_used = aligned((threads, 16), np.int64)
        self.own = aligned((threads, int(layout.starts[-1]) + UNPACKED_WORDS), np.int64)
        self.packed = aligned((threads, PANEL // TILE * PACKED_TILE), np.int64)

    def lay_out_rows(self, bins: Bins, team: Team) -> None:
        full, last = divmod(self.layout.slots - 1, PANEL)
        self.last_stride = max(TILE, 1 << last.bit_length())
        self.by_row = aligned(bins.padded_rows * (full * PANEL + self.last_stride), np.uint8)
        team.run(_transpose, self, -(-bins.padded_rows // _BLOCK))


@helper
def _panel(filler: Filler, panel: int) -> tuple[Bytes, int]:
    """A panel's bins, and the bytes from one row to the next."""
    stride = where((panel + 1) * PANEL < filler.layout.slots, PANEL, filler.last_stride)
    return filler.by_row[panel * PANEL * len(filler.partition.labels) :], stride


@task
def _transpose(filler: Filler, block: int, _: int) -> None:
    columns: Bytes2 = filler.partition.bins.columns
    for slot in range(filler.layout.slots):
        column, (by_row, stride) = columns[filler.layout.features[slot]], _panel(filler, slot >> 5)
        for row in range(block * _BLOCK, minimum((block + 1) * _BLOCK, len(column))):
            by_row[row * stride + (slot & 31)] = column[row]


@helper
def list_rows(filler: Filler, shard: int, thread: int, out: Int32s) -> int:
    """Write down a shard's sampled rows in the node being filled, and return how many there are."""
    partition, search, chosen = filler.partition, filler.grower.search, filler.sample.chosen
    if filler.pending_split >= 0:
        divide(partition, filler.pending_split, shard, thread)
    firsts, masks = words_of(partition, shard, search.nodes[search.sides[0]].leaf)
    count, start = 0, shard * partition.shard_rows
    for at in range(len(masks)):
        first = start + firsts[at]
        mask = masks[at] & chosen[first >> 6]
        write_set_bits(out, count, mask, first)
        count += count_bits(mask)
    return count


@task
def gather(filler: Filler, shard: int, thread: int) -> None:
    """Shards join the list in any order, which whole-number sums allow."""
    own = filler.thread_rows[thread]
    count = list_rows(filler, shard, thread, own)
    copy(own, filler.gathered[atomic_add(filler.gathered_count, 0, count) :], count)


@helper
def target_cells(filler: Filler, tile: int) -> Ints:
    search = filler.grower.search
    return tile_of(filler.layout, search.pool[search.nodes[search.sides[0]].slot], tile)


@helper
def _plane_of(layout: Layout, cells: Ints, tile: int, plane: int) -> Ints:
    return cells[plane * layout.heights[tile] * BIN_WORDS :]


@task
def fill_and_search(filler: Filler, tile: int, thread: int) -> None:
    sample, search, cells = filler.sample, filler.grower.search, target_cells(filler, tile)
    wanted = filler.grower.columns.in_tree[tile] & 255
    by_row, stride = _panel(filler, tile >> 2)
    source = by_row[(tile & 3) * TILE :], stride, filler.gathered, filler.gathered_count[0]
    for at in range(minimum(source[3], PREFETCH_ROWS)):
        prefetch(source[0], filler.gathered[at] * stride)
        prefetch(sample.planes[sample.search_plane], 2 * filler.gathered[at])
    clear(cells)
    for plane in range(where(wanted != 0, filler.layout.planes, 0)):
        part, pairs = _plane_of(filler.layout, cells, tile, plane), sample.planes[sample.search_plane + plane]
        fill(wide_cell, add_wide, (part, part, part, part), wanted, source, pairs, plane, search.scales, sample.repeats)
    invoke(search.search_tile, search, tile, thread)


@helper
def _wanted(filler: Filler, panel: int) -> int:
    in_tree, wanted = filler.grower.columns.in_tree, 0
    for tile in range(4 * panel, minimum(4 * panel + 4, len(in_tree))):
        wanted |= in_tree[tile] << (tile & 3) * TILE
    return wanted


@helper
def _own_plane(filler: Filler, thread: int, tile: int, plane: int) -> Ints:
    tile = minimum(tile, len(filler.layout.heights) - 1)
    return _plane_of(filler.layout, tile_of(filler.layout, filler.own[thread], tile), tile, plane)


@helper
def add_wide_cells(filler: Filler, panel: int, count: int, thread: int) -> None:
    sample, tile, (by_row, stride) = filler.sample, 4 * panel, _panel(filler, panel)
    for plane in range(filler.layout.planes):
        tiles = (
            _own_plane(filler, thread, tile, plane),
            _own_plane(filler, thread, tile + 1, plane),
            _own_plane(filler, thread, tile + 2, plane),
            _own_plane(filler, thread, tile + 3, plane),
        )
        source, pairs = (by_row, stride, filler.thread_rows[thread], count), sample.planes[sample.search_plane + plane]
        fill(wide_cell, add_wide, tiles, _wanted(filler, panel), source, pairs, plane, sample.scales, sample.repeats)


@helper
def add_packed_cells(filler: Filler, panel: int, count: int, thread: int) -> None:
    sample, layout, packed, (by_row, stride) = (
        filler.sample,
        filler.layout,
        filler.packed[thread],
        _panel(filler, panel),
    )
    tiles = packed, packed[PACKED_TILE:], packed[2 * PACKED_TILE :], packed[3 * PACKED_TILE :]
    pairs = sample.planes[sample.search_plane]
    for start in range(0, count, PACKED_ROWS):
        source = by_row, stride, filler.thread_rows[thread][start:], minimum(PACKED_ROWS, count - start)
        fill(packed_cell, add_packed, tiles, _wanted(filler, panel), source, pairs, 0, sample.scales, sample.repeats)
        for tile in range(4 * panel, minimum(4 * panel + 4, len(layout.heights))):
            own = filler.own[thread][layout.starts[tile] :]
            unpack(packed[(tile & 3) * PACKED_TILE :], own, layout.heights[tile], sample.scales.count_bits)


@task
def fill_shard(add_cells: Any, filler: Filler, shard: int, thread: int) -> None:
    count = list_rows(filler, shard, thread, filler.thread_rows[thread])
    filler.own_used[thread, 0] = 1
    for panel in range((filler.layout.slots + PANEL - 1) >> 5):
        add_cells(filler, panel, count, thread)


@task
def merge_and_search(filler: Filler, tile: int, thread: int) -> None:
    cells, search, started = target_cells(filler, tile), filler.grower.search, False
    for owner in range(len(filler.own)):
        if filler.own_used[owner, 0]:
            move(tile_of(filler.layout, filler.own[owner], tile), cells, started)
            started = True
    if filler.finish_cells:
        invoke(filler.finish_cells, filler, tile, thread)
    invoke(search.search_tile, search, tile, thread)
