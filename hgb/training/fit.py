"""From a problem and the user's parameters to a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from hgb.model.model import Model
from hgb.params import Settings
from hgb.runtime.team import team_for
from hgb.training import notes
from hgb.training.boosting import Boosting
from hgb.training.control import Control, run_rounds
from hgb.training.holdout import positions
from hgb.training.problem import Problem


def fit(problem: Problem, params: dict[str, Any], callbacks: Any, began: float) -> Model:
    settings = Settings(**params)
    control = Control(settings, callbacks or (), began)
    training = held_out = None
    if settings.early_stopping_rounds and not problem.evals:
        labels = problem.train.labels
        training = positions(len(labels.y), settings.random_state, None, labels.group) >= settings.validation_fraction
        held_out = np.flatnonzero(~training)
    with team_for(settings.n_jobs, 1e9) as team:
        outcome = run_rounds(Boosting(problem, settings, team, training), control, team, held_out)
    return replace(outcome.model, notes=notes.write(params, params, outcome.history, control.stopped))
