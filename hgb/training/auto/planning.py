"""The parameters of the final run: which trials choose them, and how it stops."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hgb.metrics.metric_registry import loss_first
from hgb.training import fit_warnings
from hgb.training.auto import presets
from hgb.training.auto.trials import Trial, TrialSearch
from hgb.training.fit_context import FitContext
from hgb.training.loop import OutOfTime, has_separate_outputs
from hgb.training.validation.validation_limits import group_column, is_aggregated

EVAL_PATIENCE = 100
LARGE_ROWS, SAMPLE_ROWS, LARGE_PATIENCE = 500_000, 50_000, 40
FAST_ROWS = 100_000
_BRIEF: dict[str, Any] = {"n_estimators": 400, "early_stopping_rounds": 10, "min_improvement": 0.001}


class Plan(NamedTuple):
    params: dict[str, Any]
    trial: Trial | None = None  # the best


def plan(context: FitContext, params: dict[str, Any], unfinished: dict[str, Any] | None) -> Plan:
    """`params` are the preset's starting values, and `unfinished` what remains of an earlier fit's plan."""
    user_params = context.user_params
    if user_params["preset"] == "plain":
        return Plan(params)
    if not presets.runs_trials(user_params):
        return Plan(params | _choose_levels(context, params) | _outputs_apart(context, params))
    params, trial = Plan(params | unfinished) if unfinished else _run_trials(context, params)
    if params.get("early_stopping_rounds") and "metric" in user_params:
        params |= {"metric": loss_first(user_params["metric"], context.train_set.loss)}
    return Plan(params, trial)


def _run_trials(context: FitContext, params: dict[str, Any]) -> Plan:
    """Trials choose the features and the rounds. On a large table they see a sample, and the final run stops itself."""
    train_set, user_params = context.train_set, context.user_params
    column = None if train_set.time else group_column(train_set)
    if column is not None or is_aggregated(train_set):
        if column is not None:
            context.state.notices.append(fit_warnings.group_is_a_feature(column))
        params = params | presets.plain_settings(train_set, user_params) | presets.plain_length(user_params)
        return Plan(params | _stopping(context, params, is_large=False))
    if user_params["preset"] == "fast" and train_set.bins.rows >= FAST_ROWS and not train_set.time:
        return Plan(params | _choose_levels(context, params) | _brief_stopping(context))
    is_large = train_set.bins.rows > LARGE_ROWS
    search = TrialSearch(_sample(context) if is_large else context)
    try:
        if is_large:
            params = params | search.changes(params["learning_rate"], is_sample=True)
            if train_set.time and not train_set.evals:  # a run that stopped itself would never learn the latest rows
                return Plan(TrialSearch(context).choose_length(params), search.best)
        else:
            params = _within_limits(context, search.choose(params), search.best)
    except KeyboardInterrupt:
        context.state.stopped = "interrupt"
    return Plan(params | _stopping(context, params, is_large), search.best)


def _stopping(context: FitContext, params: dict[str, Any], is_large: bool) -> dict[str, Any]:
    train_set, user_params = context.train_set, context.user_params
    if train_set.evals and "early_stopping_rounds" not in user_params:
        most = params["n_estimators"] if is_large else 2 * params["n_estimators"] + EVAL_PATIENCE
        return {"n_estimators": most, "early_stopping_rounds": EVAL_PATIENCE}
    if is_large:
        fraction = user_params.get("validation_fraction", max(0.01, round(25_000 / train_set.bins.rows, 3)))
        return {"early_stopping_rounds": LARGE_PATIENCE, "validation_fraction": fraction}
    return {}


def _brief_stopping(context: FitContext) -> dict[str, Any]:
    """For one run with no trials, which ends once it gains little."""
    train_set, stopping = context.train_set, dict(_BRIEF)
    if not train_set.evals:
        stopping["validation_fraction"] = max(0.01, min(round(25_000 / train_set.bins.rows, 3), 0.05))
    if has_separate_outputs(train_set, context.state.settings):
        stopping["output_rates"] = [1.0] * train_set.outputs
    return {name: value for name, value in stopping.items() if name not in context.user_params}


def _sample(context: FitContext) -> FitContext:
    train_set = context.train_set
    return context.on_rows(train_set.sample(context.state.settings.random_state, 3, SAMPLE_ROWS / train_set.bins.rows))


def _choose_levels(context: FitContext, params: dict[str, Any]) -> dict[str, Any]:
    """Levels beside their statistics help or harm so much that even a fit with no other trials tries both."""
    train_set = context.train_set
    if not context.pipeline.has_choice_of_levels(params) or group_column(train_set) or is_aggregated(train_set):
        return {}
    context = replace(context, user_params={"preset": "balanced", "random_state": context.state.settings.random_state})
    search = TrialSearch(_sample(context) if train_set.bins.rows > 2 * SAMPLE_ROWS else context)
    with suppress(OutOfTime):
        return {"keep_levels": search.keeps_levels(params)}
    return {}


def _outputs_apart(context: FitContext, params: dict[str, Any]) -> dict[str, Any]:
    """Early stopping on the loss measures each target column apart once they have rates of their own."""
    settings, train_set = context.state.settings, context.train_set
    stops_on_loss = settings.early_stopping_rounds and settings.metric is None
    if stops_on_loss and "output_rates" not in params and has_separate_outputs(train_set, settings):
        return {"output_rates": [1.0] * train_set.outputs}
    return {}


def _within_limits(context: FitContext, planned: dict[str, Any], trial: Trial | None) -> dict[str, Any]:
    """Under a time or memory limit, fewer models and a higher rate beat a run that is cut off halfway."""
    state, params = context.state, dict(planned)
    if trial is None or not (state.settings.time_limit or state.settings.memory_limit):
        return planned
    in_time = 0.6 * state.remaining() / trial.result.seconds_per_round * len(trial.ensemble.members)
    affordable = min(in_time, state.room.rounds_like(trial.ensemble.members, params), 1e9)
    if "n_models" not in context.user_params:
        params["n_models"] = max(1, min(params["n_models"], int(affordable / params["n_estimators"])))
        if params.get("views"):
            params["views"] = params["views"][: params["n_models"]]
    if "learning_rate" not in context.user_params and affordable < params["n_estimators"]:
        faster = min(params["n_estimators"] / max(affordable, 1), 0.3 / params["learning_rate"])
        params["learning_rate"] *= faster
        params["n_estimators"] = int(params["n_estimators"] / faster) + 1
    state.shortened |= params != planned and affordable == in_time
    return params
