"""What the holder of some pages does for a booster: each method is one sweep over the pages.

Whatever has an entry for each row is an array of a page, so a sweep needs memory for one page a thread.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hgb.data.binning import WORD
from hgb.data.bins import Bins
from hgb.data.paged.store import Page, Store
from hgb.losses.base import Labels, Loss
from hgb.model.trees import Splits, Tree, go_right
from hgb.rows import fill, sample
from hgb.rows.bundles import fold
from hgb.rows.memory import Sampling, sum_by_leaf
from hgb.rows.partition import Partition
from hgb.rows.sample import CHUNK, Projection, Sample
from hgb.runtime.kernel import Task, invoke, task
from hgb.runtime.ops import bits, count_bits, load, store, truths, where
from hgb.runtime.struct import Bytes2, Floats, Ints, Ints2, Struct, aligned, round_up
from hgb.runtime.team import Team
from hgb.tree.gain import Rules
from hgb.tree.grower import Grower, Shape
from hgb.tree.histogram import Layout, Scales

_FEW_ROWS = 1024  # of a leaf in a page; so few do not repay unpacking a histogram


def page_labels(page: Page) -> Labels:
    return Labels(page["label"], page.get("label weight"), None, page.get("label offset"))


def _partition(rows: int, leaves: int) -> Partition:
    """For pages of up to `rows`; `_point` makes it one page's."""
    return Partition(Bins.dense(np.zeros((0, 0), np.uint8), rows), leaves, 1)


class Scores:
    """The running scores of a store's rows."""

    def __init__(self, store: Store, begin: Callable[[Page], np.ndarray], leaves: int) -> None:
        """`begin` gives a page's first scores, as (rows, outputs)."""
        self._share, self._rows = store.share, max((page.rows for page in store.pages), default=0) or 1
        self._partitions = [_partition(self._rows, leaves) for _ in range(store.threads)]
        self._teams = [Team(1) for _ in range(store.threads)]

        def start(page: Page, _: int) -> None:
            first = begin(page)
            scores = aligned((first.shape[1], round_up(page.rows, WORD)), np.float64)
            scores[:, : page.rows] = first.T
            page["scores"] = scores

        self._share(start)

    def change(self, work: Callable[[Page, np.ndarray], None]) -> None:
        """`work` changes a page's (outputs, rows) scores in place."""

        def one(page: Page, _: int) -> None:
            scores = page.draft("scores")
            work(page, scores[:, : page.rows])
            page["scores"] = scores

        self._share(one)

    def add_trees(self, trees: list[Tree]) -> None:
        def add(page: Page, thread: int) -> None:
            partition, team, scores = self._partitions[thread], self._teams[thread], page.draft("scores")
            partition.bins, partition.labels = Bins.dense(page["bins"], page.rows), np.empty(scores.shape[1], np.uint16)
            for tree in trees:
                partition.apply(tree, team)
                partition.add_values(tree.leaves, scores, tree.output, team)
            page["scores"], partition.bins, partition.scores = scores, _NO_BINS, _NO_SCORES

        self._share(add)


_NO_BINS, _NO_SCORES = Bins.dense(np.zeros((0, 0), np.uint8), 0), np.zeros((0, 0))
_NO_PLANES, _NO_BYTES = np.zeros((0, 0), np.float32), np.zeros(0, np.uint8)


@dataclass(frozen=True)
class Plan:
    """What sweeps need to know of a booster."""

    loss: Loss
    heights: np.ndarray
    categorical: np.ndarray
    planes: int
    outputs: int
    width: int
    count: int
    rate: float
    by_gradient: bool
    probe_step: int  # between the words of rows from which the threshold for sampling is found
    probed_rows: int
    batch: int  # the most histograms that one sweep fills


class _Sweeper(Struct):
    """One thread's kernels and totals, pointed at one page after another."""

    filler: fill.Filler
    exact: Sample
    fill_many: Task
    fill_few: Task
    splits: Splits  # still to be applied
    sets: Bytes2
    first_split: int
    leaves: Ints  # whose histograms are wanted
    histograms: Ints2
    leaf_factors: Floats
    leaf_sums: Ints
    width: int

    def __init__(self, plan: Plan, rows: int, lowest: np.ndarray) -> None:
        """`rows` is the size of the largest page, and `lowest` is each feature's lowest bin in any page."""
        layout, rules = Layout(plan.heights, plan.categorical, plan.planes), Rules(max_depth=1, min_samples_leaf=1)
        self.grower = Grower(layout, rules, Shape(2), plan.count, 1, pool_bytes=0)
        words, scales = np.zeros(-(-rows // WORD), np.int64), self.grower.search.scales
        sampling = Sampling(rate=plan.rate, by_gradient=plan.by_gradient)
        self.drawn = Sample(words, scales, rate=plan.rate)
        self.draw, self.derived = sampling.draw, plan.width > 1 or sampling.reweights
        exact = Sample(words, Scales(factors=np.ones(2 * plan.width))) if self.derived else self.drawn
        self.partition, self.team, self.words = _partition(rows, 2), Team(1), int(layout.starts[-1])
        self.partition.bins = Bins.dense(lowest[:, None].copy(), rows)  # from which the filler bundles features
        super().__init__(
            filler=fill.Filler(self.grower, self.partition, self.drawn, plan.batch), exact=exact, width=plan.width
        )
        self.filler.pending_split = -1
        self._buffers: dict[str, np.ndarray] = {}

    def buffer(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Memory that is used again, as fresh memory takes longer to get than to fill."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = aligned(size, dtype)
        return self._buffers[name][:size].reshape(shape)

    def padded_labels(self, page: Page) -> Labels:
        own, arrays = page_labels(page), {}
        for name, values in ("y", own.y), ("weight", own.weight):
            if values is not None:
                arrays[name] = self.buffer(name, (round_up(page.rows, WORD), *values.shape[1:]), np.float64)
                arrays[name][: page.rows] = values
        return Labels(**arrays)

    def run(self, work: Task, part: Any, page: Page) -> int:
        """Returns the number of chunks."""
        chunks = -(-page.rows // CHUNK)
        self.team.run(work, part, chunks)
        return chunks

    def let_go(self) -> None:
        """Unmap the page's arrays."""
        self.drawn.planes = self.drawn.gradients = self.exact.planes = _NO_PLANES
        self.filler.by_row, self.partition.bins, self.partition.scores = _NO_BYTES, _NO_BINS, _NO_SCORES


@task
def _relabel(job: _Sweeper, _: int, __: int) -> None:
    partition = job.filler.partition
    for index in range(len(job.splits)):
        split = job.splits[index]
        column, labels, sets = partition.bins.columns[split.feature], partition.labels, job.sets
        leaf, child = split.leaf, job.first_split + index + 1
        for row in range(0, len(labels), WORD):
            own = load(labels, row, WORD)
            moved = bits(own == leaf) & bits(go_right(split, sets, load(column, row, WORD)))
            store(labels, row, where(truths(moved, WORD), child, own))


@task
def _fill(job: _Sweeper, _: int, __: int) -> None:
    """Each wanted leaf in turn stands in the partition as leaf 0, and has the filler's histogram of one thread."""
    filler, partition, chosen = job.filler, job.filler.partition, job.filler.sample.chosen
    labels, firsts, masks, span = partition.labels, partition.firsts[0], partition.masks[0], partition.spans[0, 0]
    for request in range(len(job.leaves)):
        leaf, words, rows = job.leaves[request], 0, 0
        for row in range(0, len(labels), WORD):
            mask = bits(load(labels, row, WORD) == leaf) & chosen[row >> 6]
            firsts[words], masks[words] = row, mask
            words, rows = words + (mask != 0), rows + count_bits(mask)
        span.start, span.words = 0, words
        invoke(where(rows > _FEW_ROWS, job.fill_many, job.fill_few), filler, 0, request)


@task
def _collect(job: _Sweeper, add: int, _: int) -> None:
    filler = job.filler
    for request in range(len(job.leaves)):
        for bundle in range(len(filler.bundles.heights)):
            fold(filler.bundles, bundle, filler.own[request], filler.layout, job.histograms[request], add != 0)


@task
def _sum_leaves(job: _Sweeper, _: int, __: int) -> None:
    labels = job.filler.partition.labels
    sum_by_leaf(job.exact, labels, 0, len(labels), job.width, job.leaf_factors, job.leaf_sums)


class Growth(Scores):
    """Scores, gradients, the sample and the leaves of a store's training rows."""

    def __init__(
        self,
        store: Store,
        begin: Callable[[Page], np.ndarray],
        leaves: int,
        plan: Plan,
        training: Callable[[Page], np.ndarray | None],
    ) -> None:
        self._plan, self._output = plan, 0
        lows = store.share(lambda page, _: page["bins"][:, : page.rows].min(axis=1))
        lowest = np.min([np.ones(len(plan.heights), np.uint8), *lows], axis=0)
        self._sweepers = [
            _Sweeper(plan, max(page.rows for page in store.pages) or 1, lowest) for _ in range(store.threads)
        ]
        self._reweights, self._derived = plan.by_gradient and plan.rate < 1, self._sweepers[0].derived

        def add_marks(page: Page, _: int) -> None:
            marks, own = np.zeros(round_up(page.rows, WORD), bool), training(page)
            marks[: page.rows] = True if own is None else own
            page.arrays["training"] = np.packbits(marks, bitorder="little").view(np.int64)
            page.arrays["chosen"] = page["training"].copy() if plan.rate < 1 else page["training"]
            page["leaves"] = aligned(len(marks), np.uint16)

        def add_planes(page: Page, _: int, name: str, count: int) -> None:
            page[name] = aligned((count, 2 * round_up(page.rows, WORD)), np.float32)

        # What is written most often comes first, as it may stay in memory.
        store.share(add_marks)
        super().__init__(store, begin, leaves)
        store.share(lambda page, _: add_planes(page, _, "gradients", plan.outputs))
        if self._derived:
            store.share(lambda page, _: add_planes(page, _, "planes", plan.planes))
        self._sweep(self._lay_out)

    def _sweep(self, work: Callable[[Page, _Sweeper], Any]) -> list[Any]:
        def one(page: Page, thread: int) -> Any:
            try:
                return work(page, self._sweepers[thread])
            finally:
                self._sweepers[thread].let_go()

        return self._share(one)

    def _lay_out(self, page: Page, sweeper: _Sweeper) -> None:
        bins = sweeper.partition.bins = Bins.dense(page["bins"], page.rows)
        sweeper.partition.labels = page["leaves"]
        sweeper.filler.lay_out_rows(bins, sweeper.team)
        page["by row"] = sweeper.filler.by_row
        for other in self._sweepers:
            other.filler.last_stride = sweeper.filler.last_stride

    def _point(self, page: Page, sweeper: _Sweeper, gradients: Any = None, planes: Any = None) -> None:
        """Show the samples a page. With `gradients` False, leave out what only the leaves' values need."""
        drawn, exact = sweeper.drawn, sweeper.exact
        if gradients is None or (gradients is False and not self._derived):
            gradients = page["gradients"]
        drawn.training, drawn.chosen, drawn.first_row = page["training"], page["chosen"], page.first_row
        drawn.planes = (page["planes"] if planes is None else planes) if self._derived else gradients
        if "repeats" in page.arrays:
            drawn.repeats = page["repeats"]
        if gradients is not False:
            drawn.gradients = drawn.planes if self._plan.width > 1 else gradients
            exact.training, exact.planes = drawn.training, gradients
            exact.chosen = drawn.training if self._reweights else drawn.chosen
        exact.search_plane = drawn.first_plane = self._output

    def _add_values(self, page: Page, sweeper: _Sweeper, values: np.ndarray, output: int) -> np.ndarray:
        scores, sweeper.partition.labels = page.draft("scores"), page["leaves"]
        sweeper.partition.add_values(values, scores, output, sweeper.team)
        page["scores"] = scores
        return scores

    def add_values(self, values: np.ndarray, output: int) -> None:
        """`values` are by the leaves that the rows are labelled with."""
        self._sweep(lambda page, sweeper: self._add_values(page, sweeper, values, output) is None)

    def begin_tree(self, pending: Any, new_round: bool, output: int, mix: Any, seed: int) -> Any:
        """Returns what `draw` does; or, to sample by gradient, the probed rows' planes and then their marks."""
        plan, self._output = self._plan, output
        probed = np.zeros((plan.planes + 1, plan.probed_rows, 2), np.float32) if self._reweights else None

        def begin(page: Page, sweeper: _Sweeper) -> Any:
            scores = self._add_values(page, sweeper, *pending) if pending else page["scores"]
            gradients, planes = page.draft("gradients", blank=True) if new_round else page["gradients"], None
            if new_round:
                plan.loss.gradient_writer(sweeper.padded_labels(page), scores, gradients, sweeper.team)()
                page["gradients"] = gradients
            if mix is not None:
                planes = page.draft("planes", blank=True)
                sweeper.run(sample.project, Projection(gradients=gradients, planes=planes, weights=mix), page)
                page["planes"] = planes
            if probed is None:
                return self._draw(page, sweeper, seed, gradients, planes)
            self._probe(page, gradients[output : output + 1] if planes is None else planes, probed)
            return None

        measures = self._sweep(begin)
        return measures if probed is None else probed

    def _probe(self, page: Page, planes: np.ndarray, probed: np.ndarray) -> None:
        step, first = WORD * self._plan.probe_step, page.first_row
        words = np.arange(first // step, (first + page.rows - 1) // step + 1)
        rows, places = ((words[:, None] * stride + np.arange(WORD)).ravel() for stride in (step, WORD))
        inside = (rows >= first) & (rows < first + page.rows)
        rows, places = rows[inside] - first, places[inside]
        probed[:-1, places] = planes.reshape(len(planes), -1, 2)[:, rows]
        probed[-1, places, 0] = page["training"][rows >> 6] >> (rows & 63) & 1

    def draw(self, seed: int, found: tuple[float, float, float]) -> list[np.ndarray]:
        """For each page: the rows drawn, then the totals and peaks of the exact and of the searched channels."""

        def draw(page: Page, sweeper: _Sweeper) -> np.ndarray:
            drawn, planes = sweeper.drawn, page.draft("planes", blank=self._plan.width == 1)
            drawn.threshold, drawn.hessian_unit, drawn.gradient_unit = found
            measures = self._draw(page, sweeper, seed, page["gradients"], planes)
            page["planes"] = planes
            return measures

        return self._sweep(draw)

    def _draw(self, page: Page, sweeper: _Sweeper, seed: int, gradients: np.ndarray, planes: Any) -> Any:
        self._point(page, sweeper, gradients, planes)
        drawn, exact, sweeper.drawn.seed = sweeper.drawn, sweeper.exact, seed
        if sweeper.draw:
            sweeper.run(sweeper.draw, drawn, page)
        chunks = sweeper.run(sample.measure, drawn, page)
        if exact is not drawn:
            sweeper.run(sample.measure, exact, page)
        totals = exact.totals[:chunks].sum(axis=0), drawn.totals[:chunks].sum(axis=0)
        return int(drawn.counts[:chunks, 0].sum()), *totals, drawn.peaks[:chunks].max(axis=0)

    def fill_root(self, factors: np.ndarray, packed: bool, in_tree: np.ndarray) -> tuple[Any, np.ndarray]:
        """The root's sums, without the rows that `draw` has counted, and its histogram."""
        for sweeper in self._sweepers:
            sweeper.drawn.scales.factors[:], sweeper.grower.columns.in_tree[:] = factors, in_tree
            sweeper.drawn.scales.packed, sweeper.drawn.counts[:] = packed, 0
            sweeper.fill_few = fill.fill_shard.using(fill.add_wide_cells)
            sweeper.fill_many = fill.fill_shard.using(fill.add_packed_cells) if packed else sweeper.fill_few

        def one(page: Page, sweeper: _Sweeper) -> np.ndarray:
            labels = sweeper.partition.labels = page.draft("leaves", blank=True)
            labels[:] = 0
            page["leaves"] = labels
            self._fill(page, sweeper)
            return sweeper.drawn.sums[: sweeper.run(sample.add_up, sweeper.drawn, page), : len(factors)].sum(axis=0)

        sums, histograms = self._filling(np.zeros(1, np.int64), one)
        return sum(sums), histograms

    def _filling(self, leaves: np.ndarray, work: Callable[[Page, _Sweeper], Any]) -> tuple[list[Any], np.ndarray]:
        totals = self._sweepers[0].buffer("totals", (len(leaves), self._sweepers[0].words), np.int64)
        for sweeper in self._sweepers:
            sweeper.leaves, sweeper.histograms = leaves, totals
        results = self._sweep(work)
        for at, sweeper in enumerate(self._sweepers):
            _collect(sweeper, at)
        return results, totals

    def _fill(self, page: Page, sweeper: _Sweeper) -> None:
        self._point(page, sweeper, False)
        sweeper.filler.by_row = page["by row"]
        _fill(sweeper)

    def _relabel(self, page: Page, sweeper: _Sweeper, news: tuple[np.ndarray, np.ndarray, int]) -> None:
        sweeper.splits, sweeper.sets, sweeper.first_split = news
        labels = sweeper.partition.labels = page.draft("leaves")
        sweeper.partition.bins = Bins.dense(page["bins"], page.rows)
        _relabel(sweeper)
        page["leaves"], sweeper.partition.bins = labels, _NO_BINS

    def fill(self, news: tuple[np.ndarray, np.ndarray, int], leaves: np.ndarray) -> np.ndarray:
        """Some leaves' histograms. `news` are the splits since the last sweep, all sets, and the first's number."""

        def one(page: Page, sweeper: _Sweeper) -> None:
            self._relabel(page, sweeper, news)
            self._fill(page, sweeper)

        return self._filling(leaves, one)[1]

    def sum_leaves(self, news: tuple[np.ndarray, np.ndarray, int], factors: np.ndarray) -> np.ndarray:
        for sweeper in self._sweepers:
            sweeper.leaf_factors = factors
            sweeper.leaf_sums = aligned((news[2] + len(news[0]) + 1) * 2 * self._plan.width, np.int64)

        def one(page: Page, sweeper: _Sweeper) -> None:
            self._relabel(page, sweeper, news)
            self._point(page, sweeper)
            _sum_leaves(sweeper)

        self._sweep(one)
        return sum(sweeper.leaf_sums for sweeper in self._sweepers).reshape(-1, 2 * self._plan.width)  # type: ignore[union-attr]
