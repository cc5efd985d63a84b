"""One table, read and binned once, and the models of its folds."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hgb.builders.row_state.raw_scores import PicklableModel
from hgb.dataset.dataset import Dataset
from hgb.dataset.partitions import InMemoryPartitions, concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.dataset.storage.paged_table import within
from hgb.jit.cpu_count import thread_count
from hgb.jit.thread_pool import pool_for
from hgb.losses.loss import Labels
from hgb.model.model import Model, average
from hgb.model.trees import Trees
from hgb.model_selection.quick_preset import SMALL_ROWS, quick_plan
from hgb.training import metadata
from hgb.training.auto.presets import runs_trials
from hgb.training.fit import fit
from hgb.training.memory_estimate import TreeBudget
from hgb.training.memory_plan import choose_storage
from hgb.training.paged_subset import paged_subset
from hgb.training.training_set import TrainingSet, class_factors
from hgb.training.validation.validation_split import strata_of

SIDE_BY_SIDE_CELLS = 2e8  # of all the folds that are in memory at once


class FoldTrainer:
    """Rows are numbered as in the data. Training leaves out those of weight 0."""

    def __init__(self, dataset: Dataset, train_set: TrainingSet, room: TreeBudget, params: dict[str, Any]) -> None:
        self.dataset, self.table, self.train_set, self.room = dataset, dataset.table, train_set, room
        self._is_paged = not isinstance(train_set.partitions, InMemoryPartitions)
        self._limit = {"memory_limit": dataset.memory_limit} if dataset.memory_limit else {}
        self.is_bounded = self._is_paged or "memory_limit" in self._limit | params  # with memory for one fit alone
        weight = None if dataset.roles.weight is None else dataset.all_targets.weight
        class_factors(params.get("class_weight"), self.train_set.train.labels, self.train_set.classes)
        self.counted = np.ones(self.table.rows, bool) if weight is None else weight > 0
        self._places = np.maximum(np.cumsum(self.counted, dtype=np.int32) - 1, 0)
        self.labels: Labels = replace(self.train_set.train.labels.take(self._places), weight=weight)
        self.blank = self.train_set.model([], Trees.pack([]), np.zeros(self.train_set.outputs))
        self._group_ids = None if self.group is not None else self.train_set.group_ids
        self.halted = threading.Event()

    @classmethod
    @contextmanager
    def open(cls, dataset: Dataset, params: dict[str, Any]) -> Iterator[Self]:
        """Each fold finds its own class weights, so the whole training set has none."""
        unweighted = {name: value for name, value in params.items() if name != "class_weight"}
        with choose_storage(dataset, unweighted, (), None, in_folds=True) as (train_set, room):
            yield cls(dataset, train_set, room, params)

    @property
    def strata(self) -> np.ndarray:
        strata = strata_of(self.train_set)
        return np.zeros(self.table.rows, np.int64) if strata is None else strata[self._places]

    @property
    def group(self) -> np.ndarray | None:
        return None if self.dataset.roles.group is None else self.dataset.all_targets.group

    @property
    def group_ids(self) -> np.ndarray | None:
        """Each row's group or, if rows were copied, its original."""
        return self.group if self._group_ids is None else self._group_ids[self._places]

    def predictions(self, model: Model, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """For rising `rows`, which are scored where they lie."""
        if paged := self.dataset.paged:
            parts = paged.partitions.map(_scores, PicklableModel(model), rows, 1, every=True, changes=False)
        else:
            whole = InMemoryPartitions.of(self.table, self.dataset.all_targets)
            parts = whole.map(_scores, PicklableModel(model), rows, n_jobs)
        return predictions(model, concatenated(parts))

    def _part(self, rows: np.ndarray, n_jobs: int | None) -> AbstractContextManager[TrainingSet]:
        places = self._places[rows[self.counted[rows]]]
        if self._is_paged:
            return paged_subset(self.train_set, places)
        with pool_for(n_jobs, self.train_set.bins.cells) as pool:
            return nullcontext(self.train_set.subset(places, pool))

    def _is_quick(self, wanted: bool) -> bool:
        """The quick plan stops on an inner hold-out, which with `time` would cost a fold its latest rows."""
        return wanted and self.train_set.time is None

    def train(self, number: int, rows: np.ndarray, params: dict[str, Any], quick: bool) -> Model:
        """The model of fold `number`, which sees no target but those of `rows`."""
        began = time.monotonic()
        with self._part(rows, params.get("n_jobs")) as part:
            part.weigh_classes(params.get("class_weight"))
            params = _start_for_absent_classes(part) | self._limit | params
            if self._is_quick(quick) and runs_trials(params) and params.get("preset", "balanced") == "balanced":
                params = quick_plan(part, params, number, began, self.halted)
            return fit(part, params, [lambda _: self.halted.is_set()], began, self.room)

    def width(self, params: dict[str, Any], quick: bool) -> int:
        """How many folds to train at once. Trial runs cannot be halted from outside, so long ones go one by one."""
        is_lean = params.get("preset") != "best" and (self._is_quick(quick) or self.table.rows < SMALL_ROWS)
        if self.is_bounded or (runs_trials(params) and not is_lean) or callable(params.get("objective")):
            return 1
        return max(1, min(thread_count(params.get("n_jobs")), int(SIDE_BY_SIDE_CELLS // self.train_set.bins.cells)))

    def side_by_side(self, work: Callable[[int, int], None], count: int, width: int, n_jobs: int | None) -> None:
        """Call `work(number, threads)` for each number, `width` at a time. After Ctrl-C it is `halted`."""
        threads = thread_count(n_jobs)

        def call(number: int) -> None:
            together = min(width, count - number // width * width)
            if not self.halted.is_set():
                work(number, max(1, threads // together))

        try:
            if width == 1:
                for number in range(count):
                    call(number)
                return
            with ThreadPoolExecutor(width, "hgb-fold") as executor:
                try:
                    for future in [executor.submit(call, number) for number in range(count)]:
                        while wait([future], 0.2).not_done:  # an endless wait cannot be interrupted on Windows
                            pass
                        future.result()
                except BaseException:
                    self.halted.set()
                    raise
        except KeyboardInterrupt:
            self.halted.set()


def _scores(page: Page, sent: PicklableModel, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    model, own = sent.model, within(rows, page.start, page.all_rows)
    if not len(own):
        return model.starting_scores(0, None)
    offset = page.targets(every=True).offset
    table = page.table(model.schema, every=True).take(own)
    return model.scores(table, None if offset is None else offset[own], None, n_jobs)


def predictions(model: Model, scores: np.ndarray) -> np.ndarray:
    values = model.loss.predict(scores)
    return np.ascontiguousarray(values[:, 1]) if model.loss.classifies and scores.shape[1] == 1 else values


def _start_for_absent_classes(part: TrainingSet) -> dict[str, Any]:
    """The best start for a class with no rows is minus infinity, which would silence it in the whole ensemble."""
    if part.classes is None or part.train.labels.class_sizes(len(part.classes)).all():
        return {}
    labels = part.train.labels.gather()
    totals = np.bincount(labels.y.astype(np.int64), labels.weight, len(part.classes))
    start = np.log(np.where(totals > 0, totals, 0.5 * totals.sum() / len(labels.y)) / totals.sum())
    start = start if part.outputs > 1 else np.diff(start) / part.loss.logit_scale
    return {"base_score": (start - (0 if labels.offset is None else labels.offset.mean(axis=0))).tolist()}


def average_folds(models: Sequence[Model], given: dict[str, Any], stopped: str | None) -> Model:
    """The average of the folds' models, with each one's history and notices."""
    history = {
        f"fold_{number}": {metric: curve[: one.rounds] for metric, curve in curves.items()}
        for number, one in enumerate(models)
        for curves in metadata.history(one).values()
    }
    notices = list(dict.fromkeys(notice for one in models for notice in metadata.notices(one)))
    written = metadata.write(given, metadata.chosen_parameters(models[0]), history, stopped, notices)
    last_dates = dict(sorted(pair for one in models for pair in one.metadata.get("last_dates", ())))
    return replace(average(models), metadata=written | {"last_dates": [list(pair) for pair in last_dates.items()]})
