"""The rules by which a preset fills in parameters before any training. docs/accuracy.md gives their reasons."""

from itertools import combinations, islice
from typing import Any

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.errors import InputError
from hgb.io.formats.arrays import is_sparse
from hgb.losses.loss import Labels
from hgb.params import PARAMETERS, Settings
from hgb.training import constraints, metadata
from hgb.training.auto.outliers import can_have_outliers, heavy_rows
from hgb.training.ensembles.seed_averaging import members_of
from hgb.training.feature_engineering.trend_fitting import can_have_trend
from hgb.training.training_set import TrainingSet

DERIVED = "category_pairs", "number_pairs", "date_pairs", "fine_columns", "projections", "neighbours", "kernel_scores"
CONSTRAINTS = "monotone_constraints", "interaction_constraints"

_DATE_PAIRS = 15
_NOT_INHERITED = (
    "preset",
    "objective",
    "n_estimators",
    "base_score",
    "early_stopping_rounds",
    "min_improvement",
    "validation_fraction",
    "metric",
    "n_models",
    "skip_outliers",
)
_PLAIN_CHOICES = (
    "max_leaves",
    "min_samples_leaf",
    "reg_lambda",
    "category_smoothing",
    "max_cuts",
    "subsample",
    "colsample_bytree",
    "colsample_bynode",
    "vector_leaves",
    "target_statistics",
    "keep_levels",
    *DERIVED,
)


def runs_trials(user_params: dict[str, Any]) -> bool:
    """Whether trial runs are to choose the features and the rounds."""
    has_length = "n_estimators" in user_params or user_params.get("early_stopping_rounds")
    return user_params.get("preset") != "plain" and not has_length


def complete(train_set: TrainingSet, user_params: dict[str, Any]) -> dict[str, Any]:
    """`user_params`, and a value for each parameter that is not to have its plain one."""
    chosen: dict[str, Any] = {}
    if train_set.loss.largest_step < np.inf:
        chosen["max_delta_step"] = train_set.loss.largest_step
    if user_params["preset"] != "plain":
        chosen |= _balanced(train_set, user_params)
    if train_set.init_model:
        inherited = metadata.chosen_parameters(train_set.init_model) if user_params["preset"] != "plain" else {}
        chosen |= _still_valid(train_set, inherited, user_params)
        if members_of(train_set.init_model, count := inherited.get("n_models", 1)):
            chosen["n_models"] = count
        chosen["vector_leaves"] = train_set.init_model.trees.leaves.shape[1] > 1
    if user_params.get("sampling") == "gradient" and chosen.get("subsample", 1) == 1:
        chosen["subsample"] = _gradient_fraction(train_set, _some_labels(train_set))
    if user_params.get("growth") == "depthwise" and user_params.get("max_depth"):
        chosen["max_leaves"] = None
    if "subsample" in user_params:
        chosen.pop("sampling", None)
    if views := (params := chosen | user_params).get("views"):
        params.setdefault("n_models", len(views))
        if "views" not in user_params:
            params["views"] = views[: params["n_models"]]
    return params


def _still_valid(train_set: TrainingSet, inherited: dict[str, Any], user_params: dict[str, Any]) -> dict[str, Any]:
    """An earlier model's parameters, without those that this fit chooses anew or that the user's rule out."""
    dropped = {*_NOT_INHERITED, *user_params}
    if any(name in user_params and repr(user_params[name]) != repr(inherited.get(name)) for name in CONSTRAINTS):
        dropped |= {*DERIVED}
    in_views = dropped | ({"rate_factor"} if "learning_rate" in user_params else set())
    if is_sparse(train_set.train.table.matrix):
        in_views.add("max_bins")
    kept = {name: value for name, value in inherited.items() if name not in dropped}
    if kept.get("views"):
        kept["views"] = [{name: own for name, own in view.items() if name not in in_views} for view in kept["views"]]
    return kept


def _balanced(train_set: TrainingSet, user_params: dict[str, Any]) -> dict[str, Any]:
    rows, outputs, labels = train_set.bins.rows, train_set.outputs, _some_labels(train_set)
    # Weights add no evidence, so penalties grow with them.
    unit = 1.0 if labels.weight is None else float(labels.weight[labels.weight > 0].mean())
    shared = outputs > 1 and train_set.loss.classifies and user_params.get("monotone_constraints") is None
    chosen: dict[str, Any] = {
        "max_leaves": int(np.clip(31 * (rows / 40_000) ** 0.7, 31, 255)),
        "min_samples_leaf": int(np.clip(rows // 20, 1, 5) * np.clip(unit, 1, train_set.count / rows)),
        "reg_lambda": unit * (min(1.0, 3 * (3 / outputs) ** 1.5) if shared else 1.0 if rows < 100_000 else 15.0),
        "category_smoothing": unit * 20,
        "max_cuts": None if not 1000 <= rows < 100_000 else 16 if rows < 20_000 else 64,
        "sampling": "gradient",
        "subsample": _gradient_fraction(train_set, labels) if user_params.get("sampling") != "uniform" else 0.8,
        "colsample_bytree": 0.7 if len(train_set.features) > 5 and user_params.get("n_estimators", 200) >= 200 else 1.0,
        "colsample_bynode": 0.7 if len(train_set.features) > 3 else 1.0,
        "vector_leaves": shared,
        "target_statistics": True,
    }
    if pairs := _date_pairs(train_set, user_params):
        chosen["date_pairs"] = pairs
    if len(heavy_rows(train_set)) and not train_set.init_model:  # from a start at their targets, Newton steps overshoot
        chosen["base_score"] = train_set.loss.start(
            train_set.without(heavy_rows(train_set)).train.labels, outputs
        ).tolist()
    if "n_estimators" not in user_params:
        chosen |= {
            "n_estimators": 2000,
            "learning_rate": 0.1 if "early_stopping_rounds" in user_params else final_rate(rows),
        }
    if user_params["preset"] == "fast":
        chosen |= _faster(rows, chosen, user_params)
    return chosen


def _date_pairs(train_set: TrainingSet, user_params: dict[str, Any]) -> list[list[str]]:
    """Each date less the time, if that is given, and then the other pairs."""
    schema, time = train_set.schema, train_set.time and train_set.time.name
    dates = [at for at, spec in enumerate(schema.columns) if spec.kind == "date"]
    if len(dates) < 2:
        return []
    monotone = constraints.monotone_by_column(user_params.get("monotone_constraints"), schema)
    groups = constraints.column_groups(user_params.get("interaction_constraints"), schema)
    pairs = combinations(sorted(dates, key=lambda at: schema.names[at] != time), 2)
    allowed = islice((pair for pair in pairs if constraints.may_derive(pair, monotone, groups)), _DATE_PAIRS)
    return [[schema.names[second], schema.names[first]] for first, second in allowed]


def _faster(rows: int, balanced: dict[str, Any], user_params: dict[str, Any]) -> dict[str, Any]:
    """Smaller trees on a small table, a smaller sample of a large one, and fewer rounds."""
    chosen: dict[str, Any] = {"max_leaves": int(np.clip(rows**0.5 / 4, 8, balanced["max_leaves"]))}
    if user_params.get("sampling") != "uniform":
        chosen["subsample"] = float(f"{max(balanced['subsample'] * min(1, 200_000 / rows) ** 0.35, 0.05):.2g}")
    if rows >= 100_000:  # with few rounds, each tree needs all the columns
        chosen |= {"colsample_bytree": 1.0, "colsample_bynode": 1.0, "reg_lambda": balanced["reg_lambda"] / 3}
    if "n_estimators" not in user_params:
        chosen["learning_rate"] = float(f"{np.clip(3 * final_rate(rows), 0.1, 0.2):.2g}")
    return chosen


def plain_settings(train_set: TrainingSet, user_params: dict[str, Any]) -> dict[str, Any]:
    """The plain value of each choice that a preset makes about trees and features, unless it is not free to choose."""
    fixed = {*user_params, *(["vector_leaves"] if train_set.init_model else [])}
    if "keep_levels" in user_params:
        fixed.add("target_statistics")
    if "sampling" in user_params or user_params.get("n_models", 1) > 1:  # these need rows to be drawn
        fixed.add("subsample")
    if user_params.get("growth") == "depthwise" and user_params.get("max_depth"):
        fixed.add("max_leaves")
    return {name: PARAMETERS[name].default for name in _PLAIN_CHOICES if name not in fixed}


def plain_length(user_params: dict[str, Any]) -> dict[str, Any]:
    """For when no held-out rows can choose the rounds."""
    return {
        "n_estimators": Settings.n_estimators,
        "learning_rate": user_params.get("learning_rate", Settings.learning_rate),
    }


def final_rate(rows: int) -> float:
    return float(f"{np.clip(0.04 * (rows / 100_000) ** 0.35, 0.03, 0.15):.2g}")


def _some_labels(train_set: TrainingSet) -> Labels:
    """Without the heavy rows, which would pass for all."""
    rows = np.arange(0, train_set.bins.rows, train_set.bins.rows * max(train_set.outputs, 10) // 1_000_000 + 1)
    return train_set.train.labels.take(rows[~np.isin(rows, heavy_rows(train_set))])


def _deviations(train_set: TrainingSet, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """How far each row's target lies from the mean, and its weight."""
    targets = train_set.loss.encoding_targets(labels, train_set.outputs)
    weight = np.ones(len(targets)) if labels.weight is None else labels.weight / labels.weight.max()
    centred = targets - np.average(targets, axis=0, weights=weight)
    if train_set.outputs > 1 and not train_set.loss.classifies:  # columns may have unlike units
        centred /= np.maximum(np.sqrt(np.average(centred**2, axis=0, weights=weight)), 1e-300)
    return np.linalg.norm(centred, axis=1), weight


def effective_rows(train_set: TrainingSet) -> float:
    """How many rows of even weight and a normal target would measure a loss as precisely as these do."""
    sizes, weight = _deviations(train_set, _some_labels(train_set))
    losses = weight * (sizes / max(sizes[weight > 0].max(), 1e-300)) ** 2
    return 3 * train_set.bins.rows * (losses.mean() ** 2 / np.mean(losses**2) if losses.any() else 1)


def _gradient_fraction(train_set: TrainingSet, labels: Labels) -> float:
    """Fewer rows do where there are very many, or where few carry the gradient, as with a rare class."""
    sizes, weight = _deviations(train_set, labels)
    evenness = np.average(sizes, weights=weight) / max(np.sqrt(np.average(sizes**2, weights=weight)), 1e-300)
    fraction = 0.5 * evenness * min(1, (200_000 / train_set.bins.rows) ** 0.35)
    return float(f"{min(0.8, max(fraction, 0.1, 200 / train_set.bins.rows)):.2g}")


def is_random(settings: Settings) -> bool:
    """Whether the seed can change the model."""
    samples = min(settings.subsample, settings.colsample_bytree, settings.colsample_bynode) < 1
    return bool(
        samples
        or settings.dropout_rate
        or settings.target_statistics
        or settings.projections
        or any(settings.views or ())
    )


def check(train_set: TrainingSet, user_params: dict[str, Any], settings: Settings, holds_out: bool) -> None:
    """Refuse what cannot work, and any parameter that would be ignored."""
    kind, init_model = train_set.loss.kind(train_set.outputs), train_set.init_model
    monotone = settings.monotone_constraints is not None
    faults = {
        "sampling cannot take effect while subsample is 1. Lower subsample.": "sampling" in user_params
        and not settings.samples_rows,
        "validation_fraction cannot take effect: no rows are held out. Set early_stopping_rounds, with no eval_set.": (
            "validation_fraction" in user_params and not holds_out
        ),
        "min_improvement cannot take effect without early_stopping_rounds.": user_params.get("min_improvement")
        and not user_params.get("early_stopping_rounds"),
        "vector_leaves cannot take effect: the model has one output.": settings.vector_leaves
        and train_set.outputs == 1,
        "monotone_constraints cannot hold for three or more classes, whose probabilities add up to 1.": monotone
        and kind == "multiclass",
        "monotone_constraints cannot hold with vector_leaves. Set vector_leaves=False.": monotone
        and settings.vector_leaves,
        "n_models cannot take effect, as the models would be alike. Lower subsample or colsample_bynode.": (
            user_params.get("n_models", 1) > 1 and not is_random(settings)
        ),
        "n_models is less than the number of views, so some could not take effect.": len(settings.views or ())
        > settings.n_models,
        "A view can only lower max_bins, and only that of a dense table with up to 255.": any(
            "max_bins" in view
            and (not view["max_bins"] <= settings.max_bins <= MAX_BINS or is_sparse(train_set.train.table.matrix))
            for view in user_params.get("views") or ()
        ),
        "base_score cannot take effect with init_model, which has its own.": init_model and "base_score" in user_params,
        "vector_leaves must be as it was for init_model.": init_model
        and settings.vector_leaves != (init_model.trees.leaves.shape[1] > 1),
        "dropout_rate with init_model needs n_models=1, or as many as init_model has.": init_model
        and settings.dropout_rate
        and settings.n_models > 1
        and not members_of(init_model, settings.n_models),
        "trend cannot take effect with init_model, which has its own start.": init_model and user_params.get("trend"),
        f"trend cannot take effect with objective={train_set.loss.name!r}.": settings.trend
        and not can_have_trend(train_set.loss),
        "trend_damping cannot take effect without trend.": user_params.get("trend_damping") and not settings.trend,
        "keep_levels=False cannot take effect without target_statistics.": user_params.get("keep_levels") is False
        and not settings.target_statistics,
        f"skip_outliers cannot take effect with objective={train_set.loss.name!r}.": settings.skip_outliers
        and not can_have_outliers(train_set.loss, train_set.outputs),
        f"output_rates must be a list with a value for each of the {train_set.outputs} outputs.": settings.output_rates
        and np.shape(settings.output_rates) != (train_set.outputs,),
    }
    for message, found in faults.items():
        if found:
            raise InputError(message)
