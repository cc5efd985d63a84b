"""Exact path-dependent TreeSHAP, by Gauss–Legendre quadrature, for 64 rows at a time.

A Shapley value is the integral, over t from 0 to 1, of what a player adds when each other player is known with
chance t. At one t a tree is a soft tree: a split sends the fraction `left_fraction + τ·lean` of its weight left. `lean`
is how far the row's own choice is from `left_fraction`, or 0 if the row left this path at a split on the same player.
With z the fraction of the training rows that those earlier splits let through, and F = z·(1 − t) + t, τ is t / F and
the split adds `weight · lean · (left's mean − right's mean) · z / F²` to its player. The integrand is a polynomial, so
n points are exact for 2n players on a path. The cost is splits × points, with no tables that grow with depth.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np

from hgb.binning.features import ColumnCache
from hgb.binning.joint_features import JointFeature
from hgb.errors import InputError
from hgb.jit.decorators import inline, kernel
from hgb.jit.ops import Vector, from_bitmask, load, maximum, splat, store, to_bitmask, where
from hgb.jit.structs import Float64Array, Float64Array2D, Float64Array3D, Int64Array, Struct, aligned
from hgb.jit.thread_pool import pool_for
from hgb.model.model import Model
from hgb.model.predictor import Blocks, open_block
from hgb.model.tree_importance import covers
from hgb.model.trees import Trees, with_split_test
from hgb.table.table import Table

Lanes = Callable[[], int]  # how many of a block's rows are worked on

_ROWS, _FEW_ROWS = 64, 4
_LARGEST_STACK = 100_000  # a tree's depth × points; each takes 2 kB a thread
_SLAB_WORK = 300_000_000  # between chances for Python to see Ctrl-C
_SLAB_BYTES = 1 << 25
_DAMPING = 0.1
_LARGEST_PAIRS = 1 << 22  # players² × outputs; each takes 512 bytes a thread

_PLACE = np.dtype(
    [
        ("depth", np.int32),
        ("earlier", np.int32),  # the depth of the nearest split above on the same player, or -1
        ("player", np.int32),
        ("players", np.int32),  # on the path to here
        ("left_fraction", np.float64),
        ("passed", np.float64),  # z
    ]
)
_STEP = np.dtype([(name, np.int64) for name in ("split", "sides_done", "alive", "right", "following")])


class _TreePaths(Struct):
    """What does not depend on the rows."""

    trees: Trees
    covers: Float64Array
    players: Int64Array  # by feature
    places: Annotated[np.ndarray, _PLACE, 1]  # by split
    points: Int64Array  # by tree
    leaf_reach: Float64Array


@inline
def _branch_fraction(place: Any, node: int) -> float:
    return where(node & 1 != 0, place.left_fraction, 1 - place.left_fraction)


@kernel
def _find_paths(paths: _TreePaths) -> int:
    """Returns whether every tree fits the stack."""
    trees = paths.trees
    for tree in range(len(trees.headers)):
        first = trees.starts[tree].split
        splits, places, cover = trees.splits[first:], paths.places[first:], paths.covers[2 * first + tree :]
        leaf_reach, deepest = paths.leaf_reach[first + tree :], 0
        leaf_reach[0] = 1.0
        for index in range(trees.headers[tree].splits):
            split, place, left, right = splits[index], places[index], cover[2 * index + 1], cover[2 * index + 2]
            place.left_fraction = left / (left + right) if left + right > 0 else 0.5
            place.player, place.earlier, place.passed, place.players = paths.players[split.feature], -1, 1.0, 1
            node = split.node
            if node:
                parent = places[(node - 1) >> 1]
                place.depth, place.players = parent.depth + 1, parent.players + 1
            while node:
                above = places[(node - 1) >> 1]
                if above.player == place.player:
                    place.earlier, place.passed = above.depth, above.passed * _branch_fraction(above, node)
                    place.players -= 1
                    break
                node = splits[(node - 1) >> 1].node
            leaf_reach[index + 1] = leaf_reach[split.leaf] * (1 - place.left_fraction)
            leaf_reach[split.leaf] *= place.left_fraction
            paths.points[tree], deepest = (
                maximum(paths.points[tree], (place.players + 1) >> 1),
                maximum(deepest, place.depth),
            )
            if paths.points[tree] * deepest > _LARGEST_STACK:
                return 0
    return 1


class _ShapJob(Blocks):
    paths: _TreePaths
    chances: Float64Array2D  # t, by number of points
    quadrature: Float64Array2D
    outputs: int
    player_count: int
    # By thread and depth:
    steps: Annotated[np.ndarray, _STEP, 2]
    leans: Float64Array3D
    inverses: Float64Array3D  # 1 / F, by point
    weights: Float64Array3D  # by point and row, as are the next two
    means: Float64Array3D  # the left child's, then the right child's
    # how the branch being followed changes the logarithm of a weight when its player becomes known
    slopes: Float64Array3D
    values: Float64Array3D  # by block, (player, output) and row
    pairs: Float64Array3D  # by block, (player, player above it, output) and row; or empty


@inline
def all_rows() -> int:
    return _ROWS


@inline
def few_rows() -> int:
    return _FEW_ROWS


@inline
def _open(lanes: Lanes, job: _ShapJob, thread: int, depth: int, place: Any, right: int, chances: Float64Array) -> None:
    steps = job.steps[thread]
    alive = -1 if place.earlier < 0 else steps[place.earlier].following
    steps[depth].alive, steps[depth].right = alive, right
    lean = where(
        from_bitmask(right, lanes()), splat(-place.left_fraction, np.float64, lanes()), 1 - place.left_fraction
    )
    store(job.leans[thread, depth], 0, where(from_bitmask(alive, lanes()), lean, 0.0))
    for point in range(len(chances)):
        job.inverses[thread, depth, point] = 1 / (place.passed * (1 - chances[point]) + chances[point])


@inline
def _descend(
    lanes: Lanes, job: _ShapJob, thread: int, depth: int, place: Any, side: int, chances: Float64Array
) -> None:
    step, inverses = job.steps[thread, depth], job.inverses[thread, depth]
    step.following = step.alive & where(side != 0, step.right, ~step.right)
    fraction, lean = _branch_fraction(place, side + 1), load(job.leans[thread, depth], 0, lanes())
    own, below = job.weights[thread, depth], job.weights[thread, depth + 1]
    for point in range(len(chances)):
        pull = (1 - 2 * side) * chances[point] * inverses[point]
        store(below, point * _ROWS, load(own, point * _ROWS, lanes()) * (fraction + pull * lean))
    if len(job.pairs):
        passed = place.passed * fraction
        for point in range(len(chances)):
            t = chances[point]
            following = (place.passed - passed) * inverses[point] / (passed * (1 - t) + t)
            leaving = where(
                from_bitmask(step.alive, lanes()), splat(-inverses[point] / (1 - t), np.float64, lanes()), 0.0
            )
            store(
                job.slopes[thread, depth],
                point * _ROWS,
                where(from_bitmask(step.following, lanes()), following, leaving),
            )


@inline
def _mean(lanes: Lanes, means: Float64Array, at: int, child: int, leaf: float) -> Vector:
    return splat(leaf, np.float64, lanes()) if child < 0 else load(means, at, lanes())


@inline
def _add(lanes: Lanes, sums: Float64Array, amount: Vector) -> None:
    store(sums, 0, load(sums, 0, lanes()) + amount)


@kernel
def _explain_block(lanes: Lanes, job: _ShapJob, block: int, thread: int) -> None:
    open_block(job, block, thread)
    for tree in range(job.first_tree, job.stop_tree):
        if job.trees.headers[tree].splits:
            for channel in range(job.trees.leaves.shape[1]):
                _explain_tree(lanes, job, block, thread, tree, channel)


@inline
def _rows_right(test: Any, rule: Any, bins: Any) -> int:
    return to_bitmask(test(rule, bins))


@inline
def _explain_tree(lanes: Lanes, job: _ShapJob, block: int, thread: int, tree: int, channel: int) -> None:
    """Depth first: weights go down, and means come back up."""
    trees, first, points = job.trees, job.trees.starts[tree].split, job.paths.points[tree]
    splits, sets, places = trees.splits[first:], trees.sets[trees.starts[tree].set :], job.paths.places[first:]
    leaves, output = trees.leaves[first + tree :], trees.headers[tree].output + channel
    chances, steps, depth = job.chances[points][:points], job.steps[thread], 0
    for point in range(points):
        store(job.weights[thread, 0], point * _ROWS, splat(job.quadrature[points, point], np.float64, lanes()))
    steps[0].split, steps[0].sides_done = 0, 0
    while depth >= 0:
        step = steps[depth]
        split, place, side = splits[step.split], places[step.split], step.sides_done
        if side == 0:
            right = with_split_test(_rows_right, split, sets, load(job.bins[thread, split.feature], 0, _ROWS))
            _open(lanes, job, thread, depth, place, right, chances)
            side += split.left < 0
        side += (side == 1) & (split.right < 0)
        if side < 2:
            _descend(lanes, job, thread, depth, place, side, chances)
            step.sides_done, depth = side + 1, depth + 1
            steps[depth].split, steps[depth].sides_done = where(side != 0, split.right, split.left), 0
            continue
        left_leaf, right_leaf = leaves[maximum(~split.left, 0), channel], leaves[maximum(~split.right, 0), channel]
        lefts, rights = job.means[thread, 2 * depth + 2], job.means[thread, 2 * depth + 3]
        means, weights = job.means[thread, 2 * depth + 1 - (split.node & 1)], job.weights[thread, depth]
        lean, inverses, total = (
            load(job.leans[thread, depth], 0, lanes()),
            job.inverses[thread, depth],
            splat(0.0, np.float64, lanes()),
        )
        for point in range(points):
            at, inverse = point * _ROWS, inverses[point]
            right_mean = _mean(lanes, rights, at, split.right, right_leaf)
            gap = _mean(lanes, lefts, at, split.left, left_leaf) - right_mean
            store(means, at, right_mean + gap * (place.left_fraction + (chances[point] * inverse) * lean))
            effect = gap * load(weights, at, lanes()) * (place.passed * inverse * inverse)
            total += effect
            if len(job.pairs):
                store(weights, at, effect * lean)  # the weights have served their purpose
        _add(lanes, job.values[block, place.player * job.outputs + output], total * lean)
        if len(job.pairs):
            for above in range(depth):
                other = places[steps[above].split].player
                if other != place.player:
                    total = splat(0.0, np.float64, lanes())
                    for at in range(0, points * _ROWS, _ROWS):
                        total += load(weights, at, lanes()) * load(job.slopes[thread, above], at, lanes())
                    _add(
                        lanes, job.pairs[block, (place.player * job.player_count + other) * job.outputs + output], total
                    )
        depth -= 1


@functools.cache
def _gauss_legendre(points: int) -> tuple[np.ndarray, np.ndarray]:
    """The chances and their weights, on the range from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return (nodes + 1) / 2, weights / 2


def _paths_of(trees: Trees, players: list[int]) -> _TreePaths:
    cover = covers(trees.nodes)
    if not (np.isfinite(cover) & (cover >= 0)).all():
        raise InputError("SHAP values need each node's share of the rows, and this model's are not valid.")
    paths = _TreePaths(
        trees=trees,
        covers=cover,
        players=np.array(players, np.int64),
        places=np.zeros(len(trees.splits), _PLACE),
        points=np.zeros(len(trees), np.int64),
        leaf_reach=np.zeros(len(trees.leaves)),
    )
    if not _find_paths(paths):
        raise InputError(
            f"A tree is too deep for SHAP values: depth × columns on a path is over {2 * _LARGEST_STACK:,}."
        )
    return paths


Player = tuple[int, ...] | JointFeature

# Finding the paths takes longer than explaining a row does.
_known_paths: weakref.WeakKeyDictionary[Model, tuple[list[Player], _TreePaths]] = weakref.WeakKeyDictionary()


def _row_shares(feature: JointFeature, columns: ColumnCache) -> np.ndarray:
    """(inputs, rows), adding up to 1: each input's contribution over their sum, damped where they cancel out."""
    parts = feature.contributions(columns).astype(np.float64)
    parts *= parts.sum(axis=0) + _DAMPING * parts
    totals = parts.sum(axis=0)
    return np.divide(parts, totals, out=np.repeat(feature.shares[:, None], len(totals), axis=1), where=totals > 0)


class Explainer:
    """Features with the same input columns are one player, whose value those columns share equally.

    A feature of many columns is a player of its own, whose value they share by what each adds to it in the row.
    A trend goes to its column of times.
    """

    def __init__(self, model: Model) -> None:
        if model not in _known_paths:
            players: dict[Player, int] = {}
            keys = (own if isinstance(own, JointFeature) else tuple(sorted(set(own.inputs))) for own in model.features)
            numbers = [players.setdefault(key, len(players)) for key in keys]
            _known_paths[model] = list(players), _paths_of(model.trees, numbers)
        self.model, (self._players, self._paths) = model, _known_paths[model]

    @property
    def expected_value(self) -> np.ndarray:
        """By output: the raw score when no column is known."""
        trees, expected = self.model.trees, self.model.base_score.copy()
        outputs = np.repeat(trees.headers["output"], trees.headers["splits"] + 1)
        for channel, leaves in enumerate(trees.leaves.T):
            expected += np.bincount(outputs + channel, leaves * self._paths.leaf_reach, len(expected))
        return expected

    def values(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """(rows, columns, outputs)"""
        result = np.zeros((table.rows, len(self.model.schema.columns), len(self.model.base_score)))
        for rows, values, _ in self._slabs(table, n_jobs, with_pairs=False):
            self._share_out(values, result[rows], self._shares(table, rows))
        for trend in self.model.trends:
            result[:, trend.column] += trend.scores(ColumnCache(table))
        return result

    def importance(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """By column: the mean size of its values, summed over outputs."""
        if not table.rows:
            raise InputError("There are 0 rows to average over.")
        total = np.zeros(len(self.model.schema.columns))
        step = max(_ROWS, _SLAB_BYTES // (len(total) * len(self.model.base_score)))
        for first in range(0, table.rows, step):
            total += np.abs(self.values(table.take(slice(first, first + step)), n_jobs)).sum(axis=(0, 2))
        return total / table.rows

    def interactions(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """(rows, columns, columns, outputs). Each pair's effect is halved, and the diagonal holds what is left."""
        columns, outputs, players = len(self.model.schema.columns), len(self.model.base_score), len(self._players)
        if max(players, columns) ** 2 * outputs > _LARGEST_PAIRS:
            raise InputError(
                f"Interactions are limited to {_LARGEST_PAIRS:,} values a row; "
                f"this model has {max(players, columns):,}² for each of {outputs} outputs."
            )
        result = np.zeros((table.rows, columns, columns, outputs))
        for rows, values, pairs in self._slabs(table, n_jobs, with_pairs=True):
            pairs = pairs.reshape(len(pairs), players, players, outputs)
            pairs = (pairs + pairs.swapaxes(1, 2)) / 2
            pairs[:, range(players), range(players)] = values - pairs.sum(axis=2)
            half_done = np.zeros((len(pairs), columns, players, outputs))
            shares = self._shares(table, rows)
            self._share_out(pairs, half_done, shares)
            self._share_out(half_done.swapaxes(1, 2), result[rows], shares)
        for trend in self.model.trends:
            result[:, trend.column, trend.column] += trend.scores(ColumnCache(table))
        return result

    def _shares(self, table: Table, rows: slice) -> dict[int, np.ndarray]:
        """Of the players that are joint features."""
        joint = {player: own for player, own in enumerate(self._players) if isinstance(own, JointFeature)}
        columns = ColumnCache(table.take(rows) if joint else table)
        return {player: _row_shares(feature, columns) for player, feature in joint.items()}

    def _share_out(self, by_player: np.ndarray, by_column: np.ndarray, shares: dict[int, np.ndarray]) -> None:
        for player, own in enumerate(self._players):
            values = by_player[:, player]
            if isinstance(own, JointFeature):
                for column, share in zip(own.inputs, shares[player], strict=True):
                    by_column[:, column] += (values.T * share).T
            else:
                for column in own:
                    by_column[:, column] += values / len(own)

    def _job(self, table: Table, threads: int) -> _ShapJob:
        paths = self._paths
        points, depth = int(paths.points.max()), int(paths.places["depth"].max()) + 1
        chances, quadrature = np.zeros((2, points + 1, points))
        for count in np.unique(paths.points[paths.points > 0]).tolist():
            chances[count, :count], quadrature[count, :count] = _gauss_legendre(count)
        job = _ShapJob(
            paths=paths,
            chances=chances,
            quadrature=quadrature,
            outputs=len(self.model.base_score),
            player_count=len(self._players),
            steps=aligned((threads, depth + 8), _STEP),  # the spare ones keep threads off each other's cache lines
            leans=aligned((threads, depth, _ROWS), np.float64),
            inverses=aligned((threads, depth + 8, points), np.float64),
            weights=aligned((threads, depth, points * _ROWS), np.float64),
            means=aligned((threads, 2 * depth + 2, points * _ROWS), np.float64),
            slopes=aligned((threads, depth, points * _ROWS), np.float64),
        )
        self.model.predictor.prepare(job, table, self.model.trees_of(None), _ROWS, threads)
        return job

    def _slabs(self, table: Table, n_jobs: int | None, with_pairs: bool) -> Iterator[tuple[slice, Any, Any]]:
        """Runs of rows with their (rows, players, outputs) values, and likewise their pairs if wanted."""
        trees, players, outputs = self.model.trees, len(self._players), len(self.model.base_score)
        if not len(trees.splits) or not table.rows:
            return
        block_work = (
            int(self._paths.points @ trees.headers["splits"]) * trees.leaves.shape[1] * (100 if with_pairs else 16)
        )
        block_bytes = 8 * _ROWS * outputs * players * (players if with_pairs else 1)
        with pool_for(n_jobs, block_work * (table.rows // _ROWS)) as pool:
            job = self._job(table, pool.threads)
            most = max(1, min(_SLAB_WORK // block_work, _SLAB_BYTES // block_bytes // pool.threads)) * pool.threads
            for job.first_row in range(0, table.rows, most * _ROWS):
                count = min(most * _ROWS, table.rows - job.first_row)
                blocks = -(-count // _ROWS)
                job.values = aligned((blocks, players * outputs, _ROWS), np.float64)
                job.pairs = aligned((blocks * with_pairs, players * players * outputs, _ROWS), np.float64)
                pool.parallel_for(_explain_block.using(all_rows if count > _FEW_ROWS else few_rows), job, blocks)
                values, pairs = (
                    sums.swapaxes(1, 2).reshape(-1, sums.shape[1] // outputs, outputs)[:count]
                    for sums in (job.values, job.pairs)
                )
                yield slice(job.first_row, job.first_row + count), values, pairs
