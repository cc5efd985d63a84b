"""With `time`: proposing the parts of dates to trust, and a trend. docs/time.md gives the reasons."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hgb.binning.features import Calendar
from hgb.params import DATE_PARTS
from hgb.training.ensembles.boosting import Boosting
from hgb.training.feature_engineering.column_search import column_gains
from hgb.training.feature_engineering.pipeline import FeaturePipeline
from hgb.training.feature_engineering.trend_fitting import can_have_trend, fit_trend
from hgb.training.training_set import TrainingSet

Try = Callable[..., bool]  # keeps the changes if they lower the held-out loss by the share that it is given

_SIGNIFICANT = 5.0  # standard errors
_SEASONAL_YEARS = 2  # over a shorter span, a season looks like a trend
_YEAR = 365.25 * 86_400e6
_HALF = 0.5
_TOLERANCE, _CLEAR_GAIN, _LARGE_GAIN = -0.05, 0.08, 0.2
_HEDGED = 0.6, 1.15  # the loss without the time itself, over that with it
_DAY_OF_MONTH_GAIN, _TIME_GAIN = 0.01, 0.005


def trusted_parts(train_set: TrainingSet, user_params: dict[str, Any]) -> dict[str, Any]:
    """The day of the month mostly lets trees learn single days by heart, so it must earn its place."""
    if "date_parts" in user_params or "day of month" not in _parts(train_set):
        return {}
    return {"date_parts": [part for part in DATE_PARTS if part != "day of month"]}


def _parts(train_set: TrainingSet) -> set[str]:
    return {feature.part for feature in train_set.features if isinstance(feature, Calendar)}


def try_date_parts(attempt: Try, train_set: TrainingSet, params: dict[str, Any]) -> None:
    """With the time itself, all later rows are predicted like the last few. It stays only if that helps."""
    parts = params.get("date_parts") or list(DATE_PARTS)
    if "day of month" not in parts and attempt(_DAY_OF_MONTH_GAIN, date_parts=list(DATE_PARTS)):
        parts = list(DATE_PARTS)
    if "time" in _parts(train_set) and len(train_set.features) > 1 + ("day of month" in _parts(train_set)):
        attempt(-_TIME_GAIN, date_parts=_with_time(parts, False))


def _with_time(parts: list[str] | None, wanted: bool) -> list[str]:
    return [part for part in DATE_PARTS if (wanted if part == "time" else parts is None or part in parts)]


def hedged(planned: dict[str, Any], losses: dict[bool, float]) -> dict[str, Any]:
    """Gives half of the models the time itself, unless its `losses` with and without that lie far apart."""
    if len(losses) < 2 or not _HEDGED[0] * losses[True] < losses[False] < _HEDGED[1] * losses[True]:
        return planned
    views = planned.get("views") or [{}]
    views = [dict(views[number % len(views)]) for number in range(max(planned["n_models"], 2))]
    for number, view in enumerate(views):
        view["date_parts"] = _with_time(view.get("date_parts", planned.get("date_parts")), number % 2 == 0)
    return planned | {"views": views, "n_models": len(views)}


def try_trends(attempt: Try, train_set: TrainingSet, pipeline: FeaturePipeline, trial: Boosting) -> None:
    schema, name = train_set.schema, train_set.time and train_set.time.name
    if name not in schema.names or not can_have_trend(train_set.loss):
        return
    column = schema.names.index(name)
    trend, strength = fit_trend(train_set, column, None, None) if pipeline.permits(column) else (None, 0.0)
    if trend is None:
        return
    # A log loss moves about half as much as an RMSE does.
    clear, large = np.array([_CLEAR_GAIN, _LARGE_GAIN]) / (1 + train_set.loss.classifies)
    is_long = _years(trend.span, schema.columns[column].kind) >= _SEASONAL_YEARS
    has_trend, damping = False, 0.0
    if strength > _SIGNIFICANT:
        if is_long and attempt(_TOLERANCE, trend=[name], trend_damping=_HALF):
            has_trend, damping = True, _HALF
        if attempt(clear if is_long else large, trend=[name], trend_damping=0.0):
            has_trend, damping = True, 0.0
    categories = [own for own in column_gains(trial) if schema.columns[own].kind == "category"]
    for by in [own for own in categories if pipeline.permits(column, own)][:1]:
        if fit_trend(train_set, column, by, None).strength > _SIGNIFICANT:
            margin = clear if is_long or has_trend else large
            attempt(margin, trend=[name, schema.names[by]], trend_damping=damping)


def _years(span: np.ndarray, kind: str) -> float:
    """0 for numbers that are not calendar years, as their unit is unknown."""
    first, last = span
    return (last - first) / _YEAR if kind == "date" else (last - first) * (first > 1800 and last < 2200)
