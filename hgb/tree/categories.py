"""Splits into two sets of categories.

Sorted by G / H, the best set is a prefix (Fisher, 1958), so the ordinary scan finds it. Levels with too few rows in
the node to be placed are pooled, and the pool goes to either side as missing values do.
"""

import functools
from typing import Any

import numpy as np

from hgb.model.trees import SET_BYTES
from hgb.runtime.kernel import helper, task
from hgb.runtime.numerics import times_unit
from hgb.runtime.ops import (
    Vector,
    bits,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    truths,
    where,
)
from hgb.runtime.struct import Ints, aligned
from hgb.tree.histogram import BIN_WORDS, TILE, tile_of
from hgb.tree.split import Search, cell_pair, offer, scan, settle_left

_UNPLACED = 2**63 - 256  # sorts last
_ROOM = 257  # bins: one for the pool, then the placed levels


@functools.cache
def _sorting_network() -> np.ndarray:
    """Batcher's merge sort of 256 items as (low, high) pairs, ordered so that a prefix sorts any smaller count."""

    def merge(first: int, size: int, step: int) -> list[tuple[int, int]]:
        if 2 * step >= size:
            return [(first, first + step)]
        halves = merge(first, size, 2 * step) + merge(first + step, size, 2 * step)
        return halves + [(at, at + step) for at in range(first + step, first + size - 2 * step, 2 * step)]

    def sort(first: int, size: int) -> list[tuple[int, int]]:
        half = size // 2
        return sort(first, half) + sort(first + half, half) + merge(first, size, 1) if half else []

    return np.array(sort(0, 256))


@functools.cache
def _networks() -> tuple[np.ndarray, np.ndarray]:
    """The networks for 16, 32, 48, ... items end to end, as offsets into a tile's keys, and where each starts."""
    pairs = _sorting_network()
    networks = []
    for size in range(16, 257, 16):
        enclosing = 1 << (size - 1).bit_length()
        prefix = pairs[: np.argmax(np.append(pairs[:, 1], 256) >= enclosing)]
        networks.append(prefix[prefix[:, 1] < size])
    return np.concatenate(networks) * TILE, np.cumsum([0, *map(len, networks)])


def prepare(search: Search, threads: int) -> None:
    search.sorting_network, search.network_starts = _networks()
    search.ordered = aligned((threads, search.layout.planes * _ROOM * BIN_WORDS), np.int64)
    search.order = aligned((threads, 2 * 256 * TILE), np.int64)


@helper
def _channel(search: Search, cells: Ints, height: int, bin_: int, channel: int) -> Vector:
    first, second = cell_pair(cells, (channel >> 1) * height + bin_)
    return times_unit(second if channel & 1 else first, search.scales.units[channel])


@helper
def _hessians(search: Search, cells: Ints, bin_: int) -> Vector:
    return times_unit(cell_pair(cells, bin_)[0] >> search.scales.count_bits, search.scales.units[0])


@helper
def _write_keys(search: Search, node: int, cells: Ints, height: int, lanes: int, keys: Ints) -> None:
    """Integers that sort as G / H does, with the bin in the low byte, by the channel that varies most."""
    smoothing, count_bits = search.rules.category_smoothing, search.scales.count_bits
    fewest = maximum(1, minimum(int(smoothing), search.rules.min_samples_leaf))
    total_hessian = (search.sums[node, 0] >> count_bits) * search.scales.units[0]
    widest, fresh = splat(-1.0, np.float64, TILE), keys[256 * TILE :]
    for channel in range(1, 2 * search.layout.planes):
        mean = search.sums[node, channel] * search.scales.units[channel] / maximum(total_hessian, 1e-300)
        spread = splat(0.0, np.float64, TILE)
        for bin_ in range(height):
            hessian = _hessians(search, cells, bin_)
            excess = _channel(search, cells, height, bin_, channel) - mean * hessian
            ratio = excess / maximum(hessian + smoothing, 1e-300)
            spread += excess * ratio
            key = reinterpret(ratio, np.int64)
            key = (key ^ (key >> 63) & 2**63 - 1) & -256
            placed = truths(lanes, TILE) & (cell_pair(cells, bin_)[0] & (1 << count_bits) - 1 >= fewest)
            store(fresh, bin_ * TILE, where(placed, key, _UNPLACED) | bin_)
        for at in range(0, height * TILE, TILE):
            store(keys, at, where(spread > widest, load(fresh, at, TILE), load(keys, at, TILE)))
        widest = maximum(spread, widest)


@helper
def _sort(search: Search, keys: Ints, height: int) -> None:
    size = (height - 1) >> 4
    for at in range(height, 16 * size + 16):
        store(keys, at * TILE, splat(_UNPLACED + 255, np.int64, TILE))
    for pair in range(search.network_starts[size], search.network_starts[size + 1]):
        low, high = search.sorting_network[pair, 0], search.sorting_network[pair, 1]
        a, b = load(keys, low, TILE), load(keys, high, TILE)
        store(keys, low, minimum(a, b))
        store(keys, high, maximum(a, b))


@helper
def _reorder(search: Search, node: int, cells: Ints, height: int, keys: Ints, ordered: Ints) -> int:
    """Copy the placed levels in order to bins 1, 2, ..., pool the rest in bin 0, and return the bins in use."""
    used = 0
    while used < minimum(height, 255) and bits(load(keys, used * TILE, TILE) < _UNPLACED):
        used += 1
    for plane in range(search.layout.planes):
        source, target = cells[plane * height * BIN_WORDS :], ordered[plane * _ROOM * BIN_WORDS :]
        for lane in range(TILE):
            rest = load(search.sums[node], 2 * plane, 2)
            for rank in range(used):
                key = keys[rank * TILE + lane]
                cell = load(source, (key & 255) * BIN_WORDS + 2 * lane, 2) & where(key < _UNPLACED, -1, 0)
                store(target, (rank + 1) * BIN_WORDS + 2 * lane, cell)
                rest -= cell
            store(target, 2 * lane, rest)
    return used + 1


@task
def search_categories(score: Any, search: Search, tile_and_side: int, thread: int) -> None:
    tile, side = tile_and_side >> 1, tile_and_side & 1
    node, height, keys, ordered = (
        search.sides[side],
        search.layout.heights[tile],
        search.order[thread],
        search.ordered[thread],
    )
    cells = tile_of(search.layout, search.pool[search.nodes[node].slot], tile)
    lanes = search.allowed[side, tile] & search.layout.categorical[tile]
    _write_keys(search, node, cells, height, lanes, keys)
    _sort(search, keys, height)
    used = _reorder(search, node, cells, height, keys, ordered)
    reg_lambda = search.rules.reg_lambda + search.rules.category_smoothing
    scores, cuts = scan(score, search, node, tile, ordered, _ROOM, used, reg_lambda, thread)
    lane = offer(search, side, tile, scores, lanes)
    if lane < 0:
        return
    choice, members = search.choices[side, tile], search.choice_sets[side, tile]
    pool_right = settle_left(search, side, tile, ordered, _ROOM, lane, cuts[lane])
    store(members, 0, splat(where(pool_right, 255, 0), np.uint8, SET_BYTES))
    for rank in range(used - 1):
        key = keys[rank * TILE + lane]
        if key < _UNPLACED and (rank >= cuts[lane] & 255) != pool_right:
            members[(key & 255) >> 3] ^= 1 << (key & 7)
    choice.cut, choice.missing_right = -1, members[0] & 1
