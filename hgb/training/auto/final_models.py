"""From the trials' results to the final run: how many models, with which views, at what rate and for how long."""

from typing import Any

import numpy as np

from hgb.params import Settings
from hgb.training.auto import presets
from hgb.training.auto.effort import EFFORTS, LEAF_ROWS
from hgb.training.auto.view_selection import Candidate, Candidates, views_of
from hgb.training.fit_context import FitContext
from hgb.training.training_set import TrainingSet

ROUNDS_WORK = 3e10  # a fit that would take more gets a higher rate
HIGHEST_RATE = 0.1  # up to which the rate may rise to pay for more models
_UNTRIED_RATE = 1.3  # pays for part of a second model that no trial has chosen


def shared_parameters(best: Candidate, user_params: dict[str, Any]) -> dict[str, Any]:
    """Only a view can lower the bins of a table that is binned already."""
    return {name: own for name, own in best.params.items() if name != "max_bins" or name in user_params}


def _round_cells(train_set: TrainingSet, best: Candidate) -> float:
    """The rows and bins that a round visits, over all features and outputs."""
    params = best.params
    outputs = 1 if train_set.outputs == 1 else 2 if params["vector_leaves"] else train_set.outputs
    rows = train_set.bins.rows * params["subsample"] + LEAF_ROWS * (params["max_leaves"] or 64)
    return rows * best.features * outputs


def plan_models(
    context: FitContext, best: Candidate, candidates: Candidates, held_out: float, untried: Candidate | None
) -> dict[str, Any]:
    """The trials held out the fraction `held_out`. `untried` joins the average if the number of models is free."""
    params, user_params, train_set = best.params, context.user_params, context.train_set
    effort, cells, rate = EFFORTS[user_params["preset"]], _round_cells(train_set, best), params["learning_rate"]
    growth = 1.1 + held_out  # more rows and averaging can use more rounds before they overfit
    if is_rate_free := "learning_rate" not in user_params and not params.get("dropout_rate"):
        rate = float(np.clip(best.steps * growth / np.clip(ROUNDS_WORK / cells, 300, 1500), rate, 4 * rate))
    if "n_models" in params:
        chosen = candidates.select(best, params["n_models"]).chosen
    elif not presets.is_random(Settings(**params)) or (params.get("dropout_rate") and train_set.init_model):
        chosen = [best]
    else:
        # The trees in all, counted in models at this rate. More models than that get fewer rounds each.
        budget = float(np.clip(effort.final_work / (max(best.steps * growth / rate, 1) * cells), *effort.tree_budget))
        most = budget * (max(min(HIGHEST_RATE / rate, effort.most_models / 2), 1) if is_rate_free else 1)
        selection = candidates.select(best, int(min(most, effort.most_models)))
        chosen = selection.chosen if selection.pays else selection.chosen[: int(budget)]
        rate *= max(len(chosen) / budget, 1)
        if untried:
            chosen, rate = [*chosen, untried], rate * (_UNTRIED_RATE if is_rate_free else 1)
    own_steps = [own.steps for own in chosen]
    steps = float(max(np.mean(own_steps), max(own_steps) / 2)) if is_rate_free else float(np.mean(own_steps))
    rate = float(f"{rate:.2g}") if is_rate_free else rate
    shared = shared_parameters(best, user_params)
    length = {"learning_rate": rate, "n_estimators": max(1, round(steps * growth / rate)), "n_models": len(chosen)}
    return shared | length | views_of(chosen, shared, steps if is_rate_free else None)
