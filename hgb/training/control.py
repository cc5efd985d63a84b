"""Runs the rounds: measures them, shows them, saves them and decides when to stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hgb.metrics.registry import choose_metrics
from hgb.model import store
from hgb.model.model import Model
from hgb.params import Settings
from hgb.runtime.progress import Bar
from hgb.runtime.team import Team
from hgb.training.boosting import Boosting

History = dict[str, dict[str, list[float]]]
HELD_OUT = "validation"


@dataclass(frozen=True)
class Progress:
    """What a callback is given after each round. It returns True to stop training."""

    round: int  # how many there are so far
    metrics: dict[str, dict[str, float]]  # by evaluation set, then by metric
    elapsed: float  # seconds


@dataclass
class Control:
    """What all the runs of one fit share."""

    settings: Settings
    callbacks: Sequence[Callable[[Progress], Any]] = ()
    began: float = field(default_factory=time.monotonic)
    stopped: str | None = None  # "time_limit", "callback" or "interrupt"
    next_checkpoint: float = 0.0

    def check_time(self) -> None:
        limit = self.settings.time_limit
        if limit is not None and time.monotonic() - self.began > limit:
            self.stopped = "time_limit"

    def save(self, model: Callable[[], Model], always: bool = False) -> None:
        """Write the checkpoint, spending at most a twentieth of the time on it."""
        now = time.monotonic()
        if self.settings.checkpoint is not None and (always or now >= self.next_checkpoint):
            store.save(model(), self.settings.checkpoint)
            self.next_checkpoint = now + 20 * (time.monotonic() - now)


@dataclass(frozen=True)
class Outcome:
    model: Model
    history: History


def _meters(
    boosting: Boosting, held_out: np.ndarray | None, team: Team
) -> list[tuple[str, str, float, Callable[[], float]]]:
    """(set, metric, -1 if higher is better else 1, a function that measures now), the deciding one first."""
    problem, train = boosting.problem, boosting.train
    sets: list[tuple[str, Any, Callable[[], np.ndarray]]] = [
        (scored.rows.name, scored.rows.labels, scored.scores.view) for scored in boosting.evals
    ]
    if held_out is not None:
        sets.append((HELD_OUT, train.rows.labels.take(held_out), lambda: train.padded.take(held_out, axis=1)))
    metrics = choose_metrics(boosting.settings.metric, problem.loss, problem.outputs, problem.classes) if sets else []

    def meter(measure: Callable[[np.ndarray], float], scores: Callable[[], np.ndarray]) -> Callable[[], float]:
        return lambda: measure(scores())

    return [
        (name, metric.name, -1 if metric.higher_is_better else 1, meter(metric.bind(labels, team), scores))
        for name, labels, scores in reversed(sets)
        for metric in metrics
    ]


def run_rounds(
    boosting: Boosting, control: Control, team: Team, held_out: np.ndarray | None = None, title: str = "Training"
) -> Outcome:
    """`held_out` lists training rows to measure. The model ends at its best round if there is early stopping."""
    settings, meters = boosting.settings, _meters(boosting, held_out, team)
    history: History = {name: {} for name in sorted({meter[0] for meter in meters})}
    records = [history[name].setdefault(metric, []) for name, metric, _, _ in meters]
    patience = settings.early_stopping_rounds
    best, best_at, kept, kept_count = np.inf, 0, boosting.trees, len(boosting.trees)
    with Bar(title, settings.n_estimators, settings.verbose, exact=not patience) as bar:
        try:
            for done in range(1, settings.n_estimators + 1):
                boosting.step()
                for record, meter in zip(records, meters, strict=True):
                    record.append(meter[3]())
                if not patience or done == 1 or meters[0][2] * records[0][-1] < best:
                    kept, kept_count, best_at = boosting.trees, len(boosting.trees), done
                    best = meters[0][2] * records[0][-1] if patience else best
                bar.update(done, meters[0][1] if meters else "", records[0][-1] if meters else 0.0)
                if control.callbacks:
                    latest = {
                        name: {metric: values[-1] for metric, values in own.items()} for name, own in history.items()
                    }
                    progress = Progress(boosting.rounds, latest, time.monotonic() - control.began)
                    if [callback for callback in control.callbacks if callback(progress)]:
                        control.stopped = "callback"
                control.save(lambda: boosting.model(kept[:kept_count]))  # noqa: B023
                control.check_time()
                if control.stopped or (patience and done - best_at >= patience):
                    break
        except KeyboardInterrupt:
            control.stopped = "interrupt"
    return Outcome(boosting.model(kept[:kept_count]), history)
