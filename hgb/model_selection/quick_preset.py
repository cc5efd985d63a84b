"""A leaner plan than the default preset's, for a model that will be averaged with those of other folds."""

import threading
from typing import Any

import numpy as np

from hgb.jit.thread_pool import pool_for
from hgb.params import Settings
from hgb.training.auto import presets
from hgb.training.auto.outliers import skip_outliers
from hgb.training.auto.trials import TrialSearch
from hgb.training.fit_context import FitContext
from hgb.training.loop import StoppingState, has_separate_outputs
from hgb.training.training_set import TrainingSet
from hgb.training.validation.validation_limits import group_column, is_aggregated
from hgb.training.validation.validation_split import positions, strata_of, train_masks

SMALL_ROWS = 4000  # one inner hold-out of a smaller table is too noisy to stop on
TRIAL_ROWS = 120_000
_LOWEST_RATE = 0.06


class _Haltable(StoppingState):
    """Lets another thread end trial runs, which call no callbacks."""

    halted: threading.Event

    def spent(self, fraction: float) -> bool:
        return self.halted.is_set() or super().spent(fraction)


def quick_plan(
    train_set: TrainingSet, params: dict[str, Any], fold: int, began: float, halted: threading.Event
) -> dict[str, Any]:
    """Parameters for one run that stops on an inner hold-out. Averaging makes up for its higher rate."""
    rows = train_set.bins.rows
    fraction = params.get("validation_fraction", float(np.clip(10_000 / rows, 0.02, 0.1)))
    if rows < SMALL_ROWS or "early_stopping_rounds" in params or params.get("dropout_rate"):
        return params
    if has_separate_outputs(train_set, Settings(**params)) or group_column(train_set) or is_aggregated(train_set):
        return params
    # Folds with one seed would draw the same columns for each tree, and gain less from being averaged.
    params = params | {"random_state": (params.get("random_state", 0) + fold * 0x2545F4914F6CDD1D) % 2**63}
    if not train_masks(train_set, params["random_state"], fraction, 1):
        return params
    rate = params.get("learning_rate", max(_LOWEST_RATE, presets.final_rate(rows)))
    stopping = {"validation_fraction": fraction, "early_stopping_rounds": int(np.clip(3 / rate, 10, 200))}
    return _try_briefly(train_set, params, began, halted) | params | stopping | {"learning_rate": rate}


def _try_briefly(
    train_set: TrainingSet, params: dict[str, Any], began: float, halted: threading.Event
) -> dict[str, Any]:
    user_params = {"preset": "balanced", **params, "learning_rate": 0.1, "validation_fraction": 0.2}
    train_set = skip_outliers(train_set, user_params)[0]
    rows, tried = train_set.bins.rows, train_set
    with pool_for(params.get("n_jobs"), 100 * train_set.bins.cells) as pool:
        if rows > TRIAL_ROWS:
            places = positions(rows, params["random_state"] ^ 1, strata_of(train_set), train_set.group_ids)
            if len(sample := np.flatnonzero(places < TRIAL_ROWS / rows)) < SMALL_ROWS:  # a few huge groups
                return {}
            tried = train_set.subset(sample, pool)
        completed = presets.complete(tried, user_params)
        state = _Haltable(Settings(**completed), began=began)
        state.halted = halted
        search = TrialSearch(FitContext(tried, user_params, state, pool))
        models = 1 if "n_models" in params else 2
        changes = search.changes(
            user_params["learning_rate"], tried is not train_set, models, own_rates="learning_rate" not in params
        )
    if state.stopped == "interrupt":
        raise KeyboardInterrupt
    return changes
