"""The best split of a node among the eight features of a tile."""

from typing import Annotated, Any

import numpy as np

from hgb.model.trees import SET_BYTES
from hgb.runtime.kernel import Task, helper, invoke, task
from hgb.runtime.numerics import times_unit
from hgb.runtime.ops import (
    Vector,
    bits,
    evens,
    load,
    maximum,
    odds,
    reinterpret,
    shift_right,
    splat,
    store,
    truths,
    where,
)
from hgb.runtime.random import derive
from hgb.runtime.struct import Bytes, Bytes2, Bytes3, Floats2, Int32s2, Ints, Ints2, Ints3, Struct, aligned, round_up
from hgb.tree.gain import Rules, cost_of_splitting, gain_from_leads, lead, leaf_value, similarity_at
from hgb.tree.histogram import BIN_WORDS, TILE, Layout, Scales, subtract, tile_of

_CHOICE = [
    ("gain", np.float64),  # 0 when there is no split worth making
    ("feature", np.int64),
    ("cut", np.int64),  # -1 for a category split
    ("missing_right", np.int64),
]
CHOICE = np.dtype({"names": [name for name, _ in _CHOICE], "formats": [kind for _, kind in _CHOICE], "itemsize": 64})
CANDIDATE = np.dtype(
    [
        *_CHOICE,
        ("count", np.int64),
        ("depth", np.int64),
        ("leaf", np.int64),
        ("slot", np.int64),  # of its histogram in the pool, or -1
        ("seed", np.int64),
        ("similarity", np.float64),
        ("lower", np.float64),  # bounds on the values of the leaves below
        ("upper", np.float64),
    ]
)
ALL_VALUES = 255  # the cut that parts missing from present
_CUT_BITS = 511  # while a scan runs, the last bits of a gain hold its cut
_ROUNDING = 1e-12  # a gain below this share of the parent's similarity is noise in the last digits

Whole = tuple[float, float, float, float]  # the node's G and H, its cost of splitting, and the children's λ


class Search(Struct):
    """Searches two nodes at a time: side 0 was filled from rows, and side 1 is its sibling, found by subtraction."""

    layout: Layout
    scales: Scales
    rules: Rules
    nodes: Annotated[np.ndarray, CANDIDATE, 1]
    sums: Ints2  # each node's total cell, plane after plane
    pool: Ints2
    directions: Floats2  # by tile: 1, -1 or 0 for each feature's monotone constraint
    tried: Bytes2  # by tile and cut, a bit for each feature that tries it; the last row is for sorted categories
    sides: Ints  # the two nodes; the second may be -1
    allowed: Ints2  # by side and tile, a bit for each feature to try
    choices: Annotated[np.ndarray, CHOICE, 2]  # by side and tile
    choice_sums: Ints3  # the total cell of the choice's left child
    choice_sets: Bytes3
    running: Ints2  # by thread, the sums of the planes after the first
    ordered: Ints2  # by thread, a tile with its categories sorted
    order: Ints2
    placed: Int32s2  # by thread, the bins of one feature that have enough rows
    placed_lanes: Bytes2  # by thread and bin, a bit for each feature that has enough rows there
    sorting_network: Int32s2
    network_starts: Ints
    search_tile: Task
    search_categories: Task

    def __init__(self, layout: Layout, nodes: int, slots: int, threads: int, **fields: Any) -> None:
        tiles, words = len(layout.heights), 2 * layout.planes
        super().__init__(layout=layout, **fields)
        self.nodes, self.sums = np.zeros(nodes, CANDIDATE), np.zeros((nodes, words), np.int64)
        self.pool = aligned((slots, int(layout.starts[-1])), np.int64)
        self.sides, self.allowed = np.zeros(2, np.int64), np.zeros((2, tiles), np.int64)
        self.choices = aligned((2, tiles), CHOICE)
        self.choice_sums = aligned((2, tiles, round_up(words, 8)), np.int64)
        self.choice_sets = np.zeros((2, tiles, SET_BYTES), np.uint8)
        self.running = aligned((threads, layout.planes * BIN_WORDS), np.int64)
        self.tried = _tried_cuts(layout.slot_heights, self.rules.max_cuts or 256)


def _tried_cuts(heights: np.ndarray, most: int) -> np.ndarray:
    """Each feature's cuts are a power of two apart, so that most bins have no feature to score."""
    gaps = 2 ** np.log2(np.maximum(np.append(heights, np.ones(TILE)) / most, 1)).astype(np.uint8)
    tries = (np.arange(256, dtype=np.uint8) & (gaps - 1).reshape(-1, TILE, 1)) == 0
    return np.packbits(tries, axis=1, bitorder="little")[:, 0].copy()


@helper
def plain_score(search: Search, place: Any, left: tuple[Vector, Vector], whole: Whole) -> Vector:
    """A score is a split's gain. `left` is the left child's (G, H), and `place` says where the scan is."""
    gradient, hessian, cost, reg_lambda = whole
    ahead = lead(left[0], left[1], gradient, hessian, reg_lambda)
    return gain_from_leads(ahead * ahead, left[1], hessian, cost, reg_lambda)


@helper
def channels_score(search: Search, place: Any, left: tuple[Vector, Vector], whole: Whole) -> Vector:
    """For several gradient channels that share a hessian."""
    (node, _, running), (gradient, hessian, cost, reg_lambda) = place, whole
    ahead, units = lead(left[0], left[1], gradient, hessian, reg_lambda), search.scales.units
    leads = ahead * ahead
    for plane in range(1, search.layout.planes):
        (first, second), totals = cell_pair(running, plane), search.sums[node][2 * plane :]
        first_unit, second_unit = units[2 * plane], units[2 * plane + 1]
        a = lead(times_unit(first, first_unit), left[1], totals[0] * first_unit, hessian, reg_lambda)
        b = lead(times_unit(second, second_unit), left[1], totals[1] * second_unit, hessian, reg_lambda)
        leads += a * a + b * b
    return gain_from_leads(leads, left[1], hessian, cost, reg_lambda)


@helper
def constrained_score(search: Search, place: Any, left: tuple[Vector, Vector], whole: Whole) -> Vector:
    """With α, bounds on the values, and monotone constraints."""
    node, alpha, reg_lambda = search.nodes[place[0]], search.rules.reg_alpha, whole[3]
    right = whole[0] - left[0], whole[1] - left[1]
    left_value = leaf_value(left[0], left[1], reg_lambda, alpha, node.lower, node.upper)
    right_value = leaf_value(right[0], right[1], reg_lambda, alpha, node.lower, node.upper)
    both = similarity_at(left_value, left[0], left[1], reg_lambda, alpha)
    both += similarity_at(right_value, right[0], right[1], reg_lambda, alpha)
    agrees = (right_value - left_value) * load(search.directions[place[1]], 0, TILE) >= 0
    return where(agrees, both - node.similarity, 0.0)


@helper
def node_hessian(search: Search, node: int) -> float:
    return (search.sums[node, 0] >> search.scales.count_bits) * search.scales.units[0]


@helper
def cell_pair(cells: Ints, bin_: int) -> tuple[Vector, Vector]:
    """The first and the second words of a bin's eight cells."""
    low, high = load(cells, bin_ * BIN_WORDS, TILE), load(cells, bin_ * BIN_WORDS + TILE, TILE)
    return evens(low, high), odds(low, high)


@helper
def scan(
    score: Any,
    search: Search,
    place: tuple[int, int, Ints, int, Bytes],
    stop: int,
    reg_lambda: float,
    parent: Ints,
    thread: int,
) -> tuple[Vector, Vector]:
    """Each feature's best gain, and its cut: the last bin on the left, plus 256 if bin 0 is on the left too.

    `place` is (node, tile, cells, height, row of `tried`). Unless `parent` is empty, bins 1 to `stop` of the first
    plane are also subtracted from it, since waiting for that memory costs nothing here.
    """
    node, tile, cells, height, tried = place
    rules, units, count_bits = search.rules, search.scales.units, search.scales.count_bits
    count_mask, fewest = (1 << count_bits) - 1, rules.min_samples_leaf
    most = search.nodes[node].count - fewest
    hessian_unit, gradient_unit = units[0], units[1]
    total_hessian = node_hessian(search, node)
    cost = cost_of_splitting(search.nodes[node].similarity, total_hessian, rules.reg_lambda, reg_lambda)
    whole = search.sums[node, 1] * gradient_unit, total_hessian, cost, reg_lambda
    lightest = maximum(rules.min_child_weight, where(reg_lambda > 1e-6 * hessian_unit, 0.0, hessian_unit))
    running, best = search.running[thread], splat(0, np.int64, TILE)
    start, further = derive(search.nodes[node].seed, 5) & 255, search.layout.planes * BIN_WORDS
    missing_first, missing_second = cell_pair(cells, 0)
    for with_missing in range(where(bits(missing_first != 0) != 0, 2, 1)):
        first, second = missing_first & -with_missing, missing_second & -with_missing
        for plane in range(1, search.layout.planes):
            store(running, plane * BIN_WORDS, load(cells, plane * height * BIN_WORDS, BIN_WORDS) & -with_missing)
        countdown, subtracts = splat(_CUT_BITS - 256 * with_missing, np.int64, TILE), len(parent) * (1 - with_missing)
        for bin_ in range(1, stop):
            at, (bin_first, bin_second) = bin_ * BIN_WORDS, cell_pair(cells, bin_)
            if subtracts:
                store(parent, at, load(parent, at, BIN_WORDS) - load(cells, at, BIN_WORDS))
            first, second, countdown, lanes = first + bin_first, second + bin_second, countdown - 1, tried[bin_ ^ start]
            for plane in range(BIN_WORDS, further, BIN_WORDS):
                store(running, plane, load(running, plane, BIN_WORDS) + load(cells, plane * height + at, BIN_WORDS))
            if not lanes:
                continue
            count, hessian = first & count_mask, times_unit(shift_right(first, count_bits), hessian_unit)
            gain = score(search, (node, tile, running), (times_unit(second, gradient_unit), hessian), whole)
            allowed = truths(lanes, TILE) & (count >= fewest) & (count <= most)
            allowed &= (hessian >= lightest) & (hessian <= total_hessian - lightest)
            marked = reinterpret(gain, np.int64) & ~_CUT_BITS | countdown
            best = where(allowed, maximum(marked, best), best)
    return reinterpret(best & ~_CUT_BITS, np.float64), ~best & _CUT_BITS


@helper
def offer(search: Search, side: int, tile: int, gains: Vector, lanes: int) -> int:
    """Make the best of these features the tile's choice if it beats the present one; return its lane, or -1."""
    node, choice, winner = search.nodes[search.sides[side]], search.choices[side, tile], -1
    lanes &= bits(gains > search.rules.gamma + _ROUNDING * abs(node.similarity))
    for lane in range(TILE):
        gain, feature = gains[lane], search.layout.features[tile * TILE + lane]
        wins = (lanes >> lane & 1 != 0) & is_better(gain, feature, choice)
        choice.gain, choice.feature = where(wins, gain, choice.gain), where(wins, feature, choice.feature)
        winner = where(wins, lane, winner)
    return winner


@helper
def is_better(gain: float, feature: int, choice: Any) -> bool:
    return (gain > choice.gain) | ((gain == choice.gain) & (feature < choice.feature))


@helper
def settle_left(search: Search, side: int, tile: int, cells: Ints, height: int, lane: int, cut: int) -> bool:
    """Record the sums left of a cut from `scan`, and say whether bin 0 goes right.

    If no row here is in bin 0, those that come later follow the larger child.
    """
    sums = search.choice_sums[side, tile]
    for plane in range(search.layout.planes):
        total = splat(0, np.int64, 2)
        for bin_ in range(1 - (cut >> 8), (cut & 255) + 1):
            total += load(cells, (plane * height + bin_) * BIN_WORDS + 2 * lane, 2)
        store(sums, 2 * plane, total)
    if cells[2 * lane]:
        return cut < 256
    return 2 * (sums[0] & (1 << search.scales.count_bits) - 1) < search.nodes[search.sides[side]].count


@helper
def _centre_cut(cells: Ints, height: int, lane: int, cut: int) -> int:
    """Any cut through a run of empty bins parts the rows alike; the middle one suits new rows best."""
    last = cut
    while last + 1 < height and not cells[(last + 1) * BIN_WORDS + 2 * lane]:
        last += 1
    return where(last + 1 < height, (cut + last) >> 1, ALL_VALUES)


@task
def search_tile(score: Any, search: Search, tile: int, thread: int) -> None:
    """Search a tile for both sides, once side 0's cells are in the pool."""
    layout, height, sides = search.layout, search.layout.heights[tile], where(search.sides[1] < 0, 1, 2)
    parent = tile_of(layout, search.pool[search.nodes[search.sides[sides - 1]].slot], tile)
    for side in range(sides):
        node, choice = search.sides[side], search.choices[side, tile]
        cells = tile_of(layout, search.pool[search.nodes[node].slot], tile)
        unsubtracted = parent[: where(side + 1 < sides, len(parent), 0)]
        choice.gain, stop, reg_lambda = 0.0, 1, search.rules.reg_lambda
        lanes = search.allowed[side, tile] & ~layout.categorical[tile]
        if lanes:
            stop, place = layout.number_heights[tile], (node, tile, cells, height, search.tried[tile])
            gains, cuts = scan(score, search, place, stop, reg_lambda, unsubtracted, thread)
            lane = offer(search, side, tile, gains, lanes)
            if lane >= 0:
                choice.missing_right = settle_left(search, side, tile, cells, height, lane, cuts[lane])
                choice.cut = _centre_cut(cells, height, lane, cuts[lane] & 255)
        if len(unsubtracted):
            subtract(parent[:BIN_WORDS], cells)
            subtract(parent[stop * BIN_WORDS :], cells[stop * BIN_WORDS :])
        if search.allowed[side, tile] & layout.categorical[tile]:
            invoke(search.search_categories, search, 2 * tile + side, thread)
