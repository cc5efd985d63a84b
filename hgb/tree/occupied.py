"""The best split of a node of a deep tree, from the few features drawn for it and the bins that its rows occupy.

Cells are those of histogram.py, with the weight as the hessian and the weighted targets as the gradient channels.
A narrow cell has one channel; a wide one has several, padded to whole vectors.
"""

from typing import Any

import numpy as np

from hgb.losses.lanes import log
from hgb.runtime.kernel import helper
from hgb.runtime.numerics import times_unit
from hgb.runtime.ops import (
    Vector,
    bits,
    convert,
    count_bits,
    evens,
    lane_numbers,
    load,
    maximum,
    minimum,
    odds,
    splat,
    store,
    where,
    write_set_bits,
)
from hgb.runtime.struct import Bytes, Floats, Int32s, Ints, Struct, aligned
from hgb.tree.gain import joint_similarity, leaf_value
from hgb.tree.split import ALL_VALUES, Search, cell_pair

BATCH = 8  # features filled together
FEW_ROWS = 16  # up to here, comparing every row with every other is quicker than a histogram
STRIDE = 256 + 4  # cells from one feature to the next; the spare ones keep them out of each other's cache sets


class Occupied(Struct):
    """The best split so far is in the search's first choice, whose `gain` holds its score until the node is done."""

    search: Search
    width: int  # words in a cell
    drawn: Ints  # the features of the batch
    cells: Ints  # by feature of the batch and bin; all zero between batches
    marks: Bytes  # 1 for each cell in use
    bins: Int32s  # one feature's occupied bins, without the missing one
    running: Ints  # the total cell up to each of them
    directions: Floats  # by feature, of its monotone constraint; empty if there are none
    positive: bool  # whether both children need a first channel above 0
    few_bins: Bytes  # by row of a very small node and feature of the batch
    few_words: Ints
    few_cells: Ints

    def __init__(self, search: Search, width: int) -> None:
        super().__init__(search=search, width=width, drawn=aligned(BATCH, np.int64), bins=aligned(384, np.int32))
        self.cells, self.marks = aligned(BATCH * STRIDE * width, np.int64), aligned(BATCH * 256, np.uint8)
        self.running, self.few_bins = aligned(272 * width, np.int64), aligned(FEW_ROWS * BATCH, np.uint8)
        self.few_words, self.few_cells = aligned(FEW_ROWS * BATCH, np.int64), aligned(2 * FEW_ROWS, np.int64)


@helper
def squares(left: Vector, left_weight: Any, right: Vector, right_weight: Any) -> Vector:
    """Σ G² / H, whose gain is the fall in squared error, or in Gini impurity if the channels are classes."""
    return joint_similarity(left * left, left_weight, right * right, right_weight, 0.0)


@helper
def information(left: Vector, left_weight: Any, right: Vector, right_weight: Any) -> Vector:
    """Σ G·ln(G / H), whose gain is the fall in entropy, or in half the Poisson deviance."""
    return left * log(maximum(left / left_weight, 1e-300)) + right * log(maximum(right / right_weight, 1e-300))


@helper
def _narrow_scores(score: Any, search: Search, node: int, first: Vector, second: Vector) -> tuple[Any, ...]:
    """For eight left cells: their scores, whether the rules allow them, and (G, H) of the two children."""
    rules, units, shift = search.rules, search.scales.units, search.scales.count_bits
    rest, mask = search.sums[node, 0] - first, (1 << shift) - 1
    left = times_unit(second, units[1]), times_unit(first >> shift, units[0])
    right = times_unit(search.sums[node, 1] - second, units[1]), times_unit(rest >> shift, units[0])
    allowed = minimum(first & mask, rest & mask) >= rules.min_samples_leaf
    allowed &= minimum(left[1], right[1]) >= rules.min_child_weight
    return score(left[0], left[1], right[0], right[1]), allowed, left, right


@helper
def _is_monotone(candidate: Any, direction: float, left: tuple[Vector, Vector], right: tuple[Vector, Vector]) -> Vector:
    low = leaf_value(left[0], left[1], 0.0, 0.0, -np.inf, np.inf)
    high = leaf_value(right[0], right[1], 0.0, 0.0, -np.inf, np.inf)
    inside = (minimum(low, high) >= candidate.lower) & (maximum(low, high) <= candidate.upper)
    return inside & ((high - low) * direction >= 0)


@helper
def _top(scores: Vector) -> tuple[float, int]:
    """The highest of eight scores, and the first lane that has it."""
    top = maximum(evens(scores, scores), odds(scores, scores))
    top = maximum(evens(top, top), odds(top, top))
    top = maximum(evens(top, top), odds(top, top))
    found = bits(scores == top)
    return top[0], count_bits((found & -found) - 1)


@helper
def _best_narrow(score: Any, scan: Occupied, node: int, feature: int, count: int) -> tuple[float, int]:
    search, best, places = scan.search, splat(-np.inf, np.float64, 8), splat(0, np.int64, 8)
    for step in range((count + 7) >> 3):
        place, (first, second) = lane_numbers(np.int64, 8) + 8 * step, cell_pair(scan.running, step)
        found, allowed, left, right = _narrow_scores(score, search, node, first, second)
        if len(scan.directions):
            allowed &= _is_monotone(search.nodes[node], scan.directions[feature], left, right)
        better = allowed & (place < count) & (found > best)
        best, places = where(better, found, best), where(better, place, places)
    top, lane = _top(best)
    return top, places[lane]


@helper
def wide_score(score: Any, search: Search, node: int, left: Ints, left_weight: float, right_weight: float) -> float:
    total, unit = splat(0.0, np.float64, 8), search.scales.units[1]
    for word in range(0, len(left), 8):
        channels = lane_numbers(np.int64, 8) + word > 0
        own = where(channels, load(left, word, 8), 0)
        rest = where(channels, load(search.sums[node], word, 8), 0) - own
        total += score(times_unit(own, unit), left_weight, times_unit(rest, unit), right_weight)
    total = evens(total, total) + odds(total, total)
    total = evens(total, total) + odds(total, total)
    return total[0] + total[1]


@helper
def _best_wide(score: Any, scan: Occupied, node: int, feature: int, count: int) -> tuple[float, int]:
    search, width, best, place = scan.search, scan.width, -np.inf, 0
    rules, unit, shift = search.rules, search.scales.units[0], search.scales.count_bits
    for at in range(count):
        left = scan.running[at * width : (at + 1) * width]
        rest, mask = search.sums[node, 0] - left[0], (1 << shift) - 1
        left_weight, right_weight = (left[0] >> shift) * unit, (rest >> shift) * unit
        found = wide_score(score, search, node, left, left_weight, right_weight)
        allowed = minimum(left[0] & mask, rest & mask) >= rules.min_samples_leaf
        allowed &= (not scan.positive) | (0 < left[1] < search.sums[node, 1])
        better = allowed & (minimum(left_weight, right_weight) >= rules.min_child_weight) & (found > best)
        best, place = where(better, found, best), where(better, at, place)
    return best, place


@helper
def _run_up(scan: Occupied, cells: Ints, count: int, word: int, zero: Vector, part: Any) -> None:
    """Empty some words of the occupied cells into their running totals."""
    total, width = zero, scan.width
    for at in range(count):
        place = scan.bins[at] * width + word
        total += part(cells, place)
        store(cells, place, zero)
        store(scan.running, at * width + word, total)


@helper
def _pair(cells: Ints, at: int) -> Vector:
    return load(cells, at, 2)


@helper
def _octet(cells: Ints, at: int) -> Vector:
    return load(cells, at, 8)


@helper
def scan_narrow(score: Any, scan: Occupied, side: int, lane: int, height: int) -> None:
    """Search the batch's `lane`-th feature, and leave its cells empty."""
    cells, count = scan.cells[lane * STRIDE * 2 :], _list_bins(scan, lane, height)
    _run_up(scan, cells, count, 0, splat(0, np.int64, 2), _pair)
    _try_cuts(_best_narrow, score, scan, side, lane, cells, count)


@helper
def scan_wide(score: Any, scan: Occupied, side: int, lane: int, height: int) -> None:
    cells, count = scan.cells[lane * STRIDE * scan.width :], _list_bins(scan, lane, height)
    for word in range(0, scan.width, 8):
        _run_up(scan, cells, count, word, splat(0, np.int64, 8), _octet)
    _try_cuts(_best_wide, score, scan, side, lane, cells, count)


@helper
def _list_bins(scan: Occupied, lane: int, height: int) -> int:
    count, marks = 0, scan.marks[lane * 256 :]
    for first in range(0, height, 64):
        mask = bits(load(marks, first, 64) != 0) & where(first == 0, -2, -1)
        store(marks, first, splat(0, np.uint8, 64))
        write_set_bits(scan.bins, count, mask, first)
        count += count_bits(mask)
    return count


@helper
def _try_cuts(best_cut: Any, score: Any, scan: Occupied, side: int, lane: int, cells: Ints, count: int) -> None:
    """Try the missing values on the right and, if there are any, on the left."""
    search, width, feature, has_missing = scan.search, scan.width, scan.drawn[lane], cells[0] != 0
    node, choice = search.sides[side], search.choices[side, 0]
    for missing_left in range(1 + has_missing):
        for word in range(0, where(missing_left > 0, width, 0), 2):
            for at in range(word, count * width, width):
                store(scan.running, at, load(scan.running, at, 2) + load(cells, word, 2))
            store(cells, word, splat(0, np.int64, 2))
        found, at = best_cut(score, scan, node, feature, count)
        if found > choice.gain:
            for word in range(0, width, 2):
                store(search.choice_sums[side, 0], word, load(scan.running, at * width + word, 2))
            cut = where(at + 1 < count, _midway(scan.bins[at], scan.bins[at + 1]), ALL_VALUES)
            _choose(search, side, found, feature, cut)
            choice.missing_right = where(has_missing, 1 - missing_left, choice.missing_right)


@helper
def _midway(last_left: int, first_right: int) -> int:
    return (last_left + first_right - 1) >> 1


@helper
def _choose(search: Search, side: int, score: float, feature: int, cut: int) -> None:
    """Record a choice whose left sums are in place. Missing values follow the larger child."""
    choice, left_count = search.choices[side, 0], search.choice_sums[side, 0, 0] & (1 << search.scales.count_bits) - 1
    choice.gain, choice.feature, choice.cut = score, feature, cut
    choice.missing_right = 2 * left_count < search.nodes[search.sides[side]].count


@helper
def scan_few(score: Any, scan: Occupied, side: int, lanes: int, rows: int) -> bool:
    """Search a batch at once from `few_bins` and `few_cells`, unless a value is missing. Says whether it did."""
    search, words, lowest = scan.search, scan.few_words, splat(1, np.int64, BATCH)
    for row in range(rows):
        bins = convert(load(scan.few_bins, row * BATCH, BATCH), np.int64)
        store(words, row * BATCH, bins)
        lowest = minimum(lowest, bins)
    in_batch = lane_numbers(np.int64, BATCH) < lanes
    if bits(in_batch & (lowest == 0)):
        return False
    best, zero = splat(-np.inf, np.float64, BATCH), splat(0, np.int64, BATCH)
    best_bins = best_first = best_second = zero
    for row in range(rows):
        bins, first, second = load(words, row * BATCH, BATCH), zero, zero
        for other in range(rows):
            left = load(words, other * BATCH, BATCH) <= bins
            first = where(left, first + scan.few_cells[2 * other], first)
            second = where(left, second + scan.few_cells[2 * other + 1], second)
        found, allowed, _, _ = _narrow_scores(score, search, search.sides[side], first, second)
        better = allowed & in_batch & (found > best)
        best, best_bins = where(better, found, best), where(better, bins, best_bins)
        best_first, best_second = where(better, first, best_first), where(better, second, best_second)
    top, lane = _top(best)
    if top > search.choices[side, 0].gain:
        last, following = best_bins[lane], 256
        for row in range(rows):
            bin_ = words[row * BATCH + lane]
            following = minimum(following, where(bin_ > last, bin_, 256))
        search.choice_sums[side, 0, 0], search.choice_sums[side, 0, 1] = best_first[lane], best_second[lane]
        _choose(search, side, top, scan.drawn[lane], _midway(last, following))
    return True
