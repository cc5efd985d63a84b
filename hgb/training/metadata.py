"""How a model was trained, in the form that its file keeps."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hgb.errors import ModelFileError
from hgb.model.model import Model
from hgb.params import READ_OPTIONS, check_parameters

# These belong to one machine or one file. A model from elsewhere must not choose where a later fit writes.
_LOCAL = {"checkpoint", "n_jobs", "verbose", "time_limit", "memory_limit", *READ_OPTIONS}


def _plain(value: Any) -> Any:
    """JSON keys are text, so dicts are kept as pairs. Functions cannot be kept, and become None."""
    if isinstance(value, Mapping):
        return {"pairs": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | set | np.ndarray):
        items = [_plain(item) for item in value]
        return None if None in items else items
    if isinstance(value, np.generic):
        return value.item()
    return None if callable(value) else os.fspath(value) if isinstance(value, os.PathLike) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item) for key, item in value["pairs"]}
    return list(map(_restored, value)) if isinstance(value, list) else value


def write(
    user_params: dict[str, Any],
    chosen: dict[str, Any],
    history: dict[str, dict[str, list[float]]],
    stopped: str | None,
    notices: Sequence[str] = (),
) -> dict[str, Any]:
    curves = [[name, metric, np.array(values)] for name, own in history.items() for metric, values in own.items()]
    kept = [
        {name: _plain(value) for name, value in params.items() if name not in _LOCAL}
        for params in (user_params, chosen)
    ]
    return {"given": kept[0], "chosen": kept[1], "history": curves, "stopped": stopped, "notices": list(notices)}


def _parameters(model: Model, key: str) -> dict[str, Any]:
    try:
        stored = {name: value for name, value in model.metadata.get(key, {}).items() if name not in _LOCAL}
        return check_parameters({name: _restored(value) for name, value in stored.items()})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ModelFileError(f"The model's parameters are malformed: {error}") from None


def given_parameters(model: Model) -> dict[str, Any]:
    return _parameters(model, "given")


def chosen_parameters(model: Model) -> dict[str, Any]:
    return _parameters(model, "chosen")


def notices(model: Model) -> list[str]:
    stored = model.metadata.get("notices")
    return list(map(str, stored)) if isinstance(stored, list) else []


def history(model: Model) -> dict[str, dict[str, list[float]]]:
    curves: dict[str, dict[str, list[float]]] = {}
    for name, metric, values in model.metadata.get("history", []):
        curves.setdefault(name, {})[metric] = values.tolist()
    return curves
