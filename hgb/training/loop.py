"""Runs the rounds: measures them, shows them, saves them and decides when to stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hgb.errors import WorkerLostError
from hgb.metrics.metric_registry import choose_metrics
from hgb.model import serialization
from hgb.model.model import Model
from hgb.params import Settings
from hgb.training.ensembles.seed_averaging import SeedAverage
from hgb.training.memory_estimate import TreeBudget
from hgb.training.training_set import TrainingSet
from hgb.utils.progress import Bar

History = dict[str, dict[str, list[float]]]
HELD_OUT = "validation"
GRACE = 0.3  # seconds past the time limit in which a round may still finish


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Progress:
    """What a callback is given after each round. It returns True to stop training."""

    round: int  # how many there are so far
    metrics: dict[str, dict[str, float]]  # by evaluation set, then by metric
    elapsed: float  # seconds


@dataclass
class StoppingState:
    """What all the runs of one fit share."""

    settings: Settings
    callbacks: Sequence[Callable[[Progress], Any]] = ()
    began: float = field(default_factory=time.monotonic)
    stopped: str | None = None  # "time_limit", "memory_limit", "callback" or "interrupt"
    shortened: bool = False  # whether the time limit has made the fit do less than it would
    notices: list[str] = field(default_factory=list)
    has_tried: bool = False  # whether trial runs have used the metric
    next_checkpoint: float = 0.0
    room: TreeBudget = field(default_factory=TreeBudget)

    def remaining(self) -> float:
        return (self.settings.time_limit or np.inf) - (time.monotonic() - self.began)

    def spent(self, fraction: float) -> bool:
        """Whether this fraction of the time limit has passed."""
        return time.monotonic() - self.began > fraction * (self.settings.time_limit or np.inf)

    def cuts_short(self, fraction: float) -> bool:
        """As `spent`, for work that is then left undone."""
        self.shortened |= (spent := self.spent(fraction))
        return spent

    def check_spent(self, fraction: float) -> None:
        if self.cuts_short(fraction):
            raise OutOfTime

    def check_time(self) -> None:
        if self.remaining() < -GRACE:
            raise OutOfTime

    def save(self, model: Callable[[], Model], always: bool = False) -> None:
        """Write the checkpoint, spending at most a twentieth of the time on it."""
        now = time.monotonic()
        if self.settings.checkpoint is not None and (always or now >= self.next_checkpoint):
            serialization.save(model(), self.settings.checkpoint)
            self.next_checkpoint = now + 20 * (time.monotonic() - now)


@dataclass(frozen=True)
class TrainResult:
    model: Callable[[], Model]
    history: History
    rounds: int  # that this run added to the model
    best: float  # the deciding metric at that round, negated if higher is better
    seconds_per_round: float
    output_rounds: list[int]  # the best for each target column, if they were measured apart


class BoundMetric(NamedTuple):
    rows: str
    metric: str
    sign: int
    measure: Callable[[], float]


def _bound_metrics(ensemble: SeedAverage, measure_training: bool) -> list[BoundMetric]:
    """The one that decides early stopping comes first."""
    train_set, wanted = ensemble.train_set, ensemble.settings.metric
    sets: list[tuple[str, int | None]] = [(rows.name, at) for at, rows in enumerate(train_set.evals)]
    if ensemble.train_masks:
        sets.append((HELD_OUT, None))
    elif not sets and wanted is not None and measure_training:
        sets.append((train_set.train.name, None))
    return [
        BoundMetric(name, metric.name, -1 if metric.higher_is_better else 1, ensemble.measurer(metric, name, eval_set))
        for name, eval_set in reversed(sets)
        for metric in choose_metrics(wanted, train_set.loss, train_set.outputs)
    ]


def has_separate_outputs(train_set: TrainingSet, settings: Settings) -> bool:
    """Whether each output is a regression of its own, with its own trees and perhaps its own unit."""
    is_regression = train_set.loss.kind(train_set.outputs) == "regression"
    return is_regression and train_set.outputs > 1 and not settings.vector_leaves


def _geometric_mean(losses: list[float]) -> float:
    """It does not depend on the units of the losses."""
    return float(np.exp(np.log(np.maximum(losses, 1e-300)).mean()))


class _BestRound:
    """Follows the metric that decides early stopping, and the loss of each target column if they are measured apart."""

    def __init__(self, ensemble: SeedAverage, deciding: BoundMetric, is_trial: bool) -> None:
        train_set, settings = ensemble.train_set, ensemble.settings
        self._sign = deciding.sign
        self._is_trial = is_trial
        self._output_measures: list[Callable[[], float]] = []
        has_own_rates = settings.output_rates is not None and deciding.metric == train_set.loss.default_metric
        if has_separate_outputs(train_set, settings) and (is_trial or has_own_rates):
            [loss] = choose_metrics(None, train_set.loss, train_set.outputs)
            eval_set = None if deciding.rows == HELD_OUT else len(train_set.evals) - 1
            self._output_measures = [
                ensemble.measurer(loss.of_output(output), deciding.rows, eval_set)
                for output in range(train_set.outputs)
            ]
        self.value = np.inf  # negated if higher is better
        self.output_rounds = [0] * len(self._output_measures)
        self._output_losses = [np.inf] * len(self._output_measures)

    def improves(self, measured: float, round_: int) -> bool:
        """A trial takes each target column at its own best round. A final run has one round for them all."""
        losses = [measure() for measure in self._output_measures]
        for output, loss in enumerate(losses):
            if loss < self._output_losses[output]:
                self._output_losses[output] = loss
                self.output_rounds[output] = round_
        value = _geometric_mean(self._output_losses if self._is_trial else losses) if losses else self._sign * measured
        if is_better := value < self.value:
            self.value = value
        return is_better


@dataclass
class _Patience:
    """Counts the rounds since the deciding metric last gained enough."""

    rounds: int  # 0 for no end
    min_improvement: float
    since: int = 0
    to_beat: float = np.inf

    def note(self, round_: int, value: float) -> None:
        if not value > self.to_beat:
            self.since, self.to_beat = round_, value - self.min_improvement * abs(value)

    def has_run_out(self, round_: int) -> bool:
        return 0 < self.rounds <= round_ - self.since


def _call_back(state: StoppingState, rounds: int, history: History) -> None:
    metrics = {name: {metric: curve[-1] for metric, curve in own.items()} for name, own in history.items()}
    progress = Progress(rounds, metrics, time.monotonic() - state.began)
    if [callback for callback in state.callbacks if callback(progress)]:
        state.stopped = "callback"


def run_rounds(
    ensemble: SeedAverage,
    state: StoppingState,
    checkpoint: Callable[[TrainResult], Model] | None = None,
    is_hopeless: Callable[[list[float]], bool] | None = None,
    metrics: list[BoundMetric] | None = None,
    is_finished: Callable[[float], bool] | None = None,
    on_best: Callable[[], None] = lambda: None,
) -> TrainResult:
    """With early stopping the model ends at its best round.

    A run with no `checkpoint` is a trial, which callbacks do not see. `is_hopeless` is given its best value after each
    round, and can end it. `metrics` replace those that the settings call for. `is_finished` is a stopping rule of the
    caller's own, which is given the first metric's value after each round. `on_best` is called after each round that
    the model would end at.
    """
    metrics = _bound_metrics(ensemble, not state.has_tried) if metrics is None else metrics
    settings, began = ensemble.settings, time.monotonic()
    is_trial = checkpoint is None
    history: History = {name: {} for name in sorted({metric.rows for metric in metrics})}
    curves = [history[metric.rows].setdefault(metric.metric, []) for metric in metrics]
    patience = settings.early_stopping_rounds
    best = _BestRound(ensemble, metrics[0], is_trial) if patience else None
    best_values: list[float] = []
    done = kept_round = 0
    waiting = _Patience(patience or 0, settings.min_improvement)
    kept = ensemble.snapshot()
    resumes = ensemble.train_set.init_model is not None and not is_trial
    if best and resumes:  # new rounds must beat the earlier model
        best.improves(metrics[0].measure(), 0)

    def result() -> TrainResult:
        seconds = (time.monotonic() - began) / max(done, 1)
        value, output_rounds = (best.value, best.output_rounds) if best else (np.inf, [])
        return TrainResult(partial(ensemble.model, kept), history, kept_round, value, seconds, output_rounds)

    def save(always: bool = False) -> None:
        if checkpoint and kept_round:
            state.save(lambda: checkpoint(result()), always)

    with Bar("Trying" if is_trial else "Training", settings.n_estimators, settings.verbose, exact=not patience) as bar:
        try:
            for done in range(1, settings.n_estimators + 1):
                ensemble.step(state.check_time)
                for curve, metric in zip(curves, metrics, strict=True):
                    curve.append(metric.measure())
                latest = curves[0][-1] if metrics else 0.0
                if not best or best.improves(latest, done) or (done == 1 and not resumes):
                    kept_round, kept = done, ensemble.snapshot()
                    on_best()
                    waiting.note(done, best.value if best else 0.0)
                bar.update(done, metrics[0].metric if metrics else "", latest)
                if state.callbacks and not is_trial:
                    _call_back(state, ensemble.rounds, history)
                if is_finished and is_finished(latest):
                    break
                save()
                if state.spent(1.0):
                    state.stopped = "time_limit"
                if state.room.is_full(ensemble.members, settings, done, is_trial):
                    state.stopped = state.stopped or (None if is_trial else "memory_limit")
                    break
                if state.stopped or waiting.has_run_out(done):
                    break
                if is_trial and best:
                    best_values.append(best.value)
                    if (is_hopeless and is_hopeless(best_values)) or state.cuts_short(0.4):
                        break
        except KeyboardInterrupt:
            state.stopped = "interrupt"
        except OutOfTime:
            state.stopped = "time_limit"
        except WorkerLostError:
            save(always=True)
            raise
    return result()
