"""From the `objective` parameter to a loss."""

from dataclasses import fields
from typing import Any

import numpy as np

from hgb.data.targets import Targets
from hgb.errors import InputError
from hgb.losses import classification, regression  # noqa: F401 (they register their losses)
from hgb.losses.base import LOSSES, Loss
from hgb.params import suggestion


def choose_loss(params: dict[str, Any], targets: Targets) -> Loss:
    """`params` holds only what the user set."""
    objective = params.get("objective", "auto")
    name = _automatic(targets.y) if objective == "auto" else objective
    if name not in LOSSES:
        raise InputError(f"There is no objective {name!r}. {suggestion(name, LOSSES)}")
    return LOSSES[name](**{item.name: params[item.name] for item in fields(LOSSES[name]) if item.name in params})


def _automatic(y: np.ndarray) -> str:
    if y.dtype.kind in "Ob":
        return "log_loss"
    if len(np.unique(y[:1000])) > 20:
        return "squared_error"
    distinct = np.unique(y)
    if len(distinct) <= 2:
        return "log_loss"
    if len(distinct) <= 20 and (distinct == np.round(distinct)).all():
        raise InputError(
            f"The target is whole numbers with {len(distinct)} distinct values, so they could be classes or amounts. "
            "Pass objective='log_loss' for classes or objective='squared_error' for amounts."
        )
    return "squared_error"


def loss_from_json(stored: dict[str, Any]) -> Loss:
    return LOSSES[stored.pop("name")](**stored)
