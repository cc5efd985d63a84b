"""Finishing a fit that was cut short, with the choices that its trials made."""

from dataclasses import replace
from typing import Any

import numpy as np

from hgb.errors import ModelFileError
from hgb.losses.loss import columns
from hgb.params import check_parameters
from hgb.training.training_set import TrainingSet

STOPPING = "validation_fraction", "early_stopping_rounds", "min_improvement"


def _fingerprint(train_set: TrainingSet) -> list[float]:
    """Tells other data from that of the fit."""
    means = train_set.train.labels.mean(lambda part: [*columns(part.y).T, *(columns(part.y) ** 2).T])
    n_bins = sum(feature.n_bins for feature in train_set.features)
    return [train_set.bins.rows, n_bins, len(train_set.evals), *np.array(means).tolist()]


def write_plan(train_set: TrainingSet, params: dict[str, Any] | None) -> dict[str, Any]:
    """What a model's metadata keeps of a final run with `params`. None says that the model is only a trial."""
    plan: dict[str, Any] = {"data": _fingerprint(train_set), "params": None}
    if params is not None:
        rounds = params["n_estimators"] + (train_set.init_model.rounds if train_set.init_model else 0)
        plan["params"] = {name: params[name] for name in (*STOPPING, "n_models") if name in params}
        plan["params"]["n_estimators"] = rounds
    return plan


def read_plan(train_set: TrainingSet) -> tuple[TrainingSet, dict[str, Any] | None]:
    """The parameters that finish the earlier model, if it is unfinished and the data is the same.

    A trial cannot be finished, so the training set comes back without it.
    """
    plan = train_set.init_model.metadata.get("plan") if train_set.init_model else None
    if not train_set.init_model or not isinstance(plan, dict) or plan.get("data") != _fingerprint(train_set):
        return train_set, None
    if plan.get("params") is None:
        return replace(train_set, init_model=None), None
    try:
        params = check_parameters(plan["params"], (*STOPPING, "n_models", "n_estimators"))
        return train_set, params | {"n_estimators": max(params["n_estimators"] - train_set.init_model.rounds, 0)}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ModelFileError(f"The model's plan is malformed: {error}") from None
