"""The arguments of `fit`, turned into tables."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

from hgb.dataset.dataset import DATA_PARAMETERS, Dataset
from hgb.dataset.labelled_table import LabelledTable, read_rows
from hgb.errors import InputError
from hgb.io.read_table import warn_of
from hgb.io.targets import Targets
from hgb.table.table import Schema
from hgb.training.auto.presets import CONSTRAINTS, DERIVED

_EVAL_KEYS = ("data", "y", "sample_weight", "group", "offset")


def as_dataset(data: Any, params: dict[str, Any], schema: Schema | None, **roles: Any) -> Dataset:
    """`schema` is that of a model that the fit continues."""
    if not isinstance(data, Dataset):
        own = {name: params[name] for name in DATA_PARAMETERS if name in params}
        derived = [view.get(name) for view in (params, *(params.get("views") or ())) for name in DERIVED]
        by_position = any(params.get(name) is not None for name in CONSTRAINTS) or _has_positions(derived)
        return Dataset(data, **roles, **own, _schema=schema, _keep_places=by_position)
    for name, value in roles.items():
        if value is not None:
            raise InputError(f"`{name}` cannot take effect on a Dataset, which is already binned. Pass it to Dataset.")
    if params.get("max_bins", data.max_bins) != data.max_bins:
        raise InputError(f"The Dataset was binned with max_bins={data.max_bins}. Pass max_bins to Dataset.")
    return data


def _has_positions(columns: Any) -> bool:
    if isinstance(columns, list | tuple | dict):
        return any(map(_has_positions, columns))
    return isinstance(columns, Integral)


@contextmanager
def read_eval_sets(eval_set: Any, dataset: Dataset, params: dict[str, Any]) -> Iterator[list[LabelledTable]]:
    items = [] if eval_set is None else eval_set if isinstance(eval_set, list) else [eval_set]
    if len(items) in (2, 3) and _is_one_column(items[1]):
        raise InputError("eval_set is a list of sets, so one set must be a tuple: pass (X, y), not [X, y].")
    with ExitStack() as stack:
        sets = []
        for index, item in enumerate(items):
            try:
                sets.append(
                    item if isinstance(item, Dataset) else _read_labelled(item, dataset.schema, dataset.roles, params)
                )
                sets[-1].table_for(dataset.schema)
            except InputError as error:
                raise InputError(f"eval_set{f' {index}' * (len(items) > 1)}: {error}") from None
            if sets[-1] is not item:
                stack.callback(sets[-1].close)
        yield sets


def _is_one_column(item: Any) -> bool:
    is_list = isinstance(item, list) and len(item) > 0
    return isinstance(item[0], int | float) if is_list else getattr(item, "ndim", None) == 1


def _read_labelled(item: Any, schema: Schema, like: Targets, params: dict[str, Any]) -> LabelledTable:
    """`(X, y)`, `(X, y, weight)`, a dict, or data with the columns that `like` was read from."""
    if isinstance(item, tuple):
        if len(item) not in (2, 3):
            raise InputError("a tuple must be (X, y) or (X, y, sample_weight).")
        item = dict(zip(_EVAL_KEYS, item, strict=False))
    given = item if isinstance(item, dict) and "data" in item and set(item) <= set(_EVAL_KEYS) else {"data": item}
    roles = {"offset": like.offset_name}
    if "y" not in given:
        if like.names is None:
            raise InputError("training had no target column to look for. Pass (X, y).")
        roles |= {"target": like.names, "sample_weight": like.weight_name, "group": like.group_name}
    notices: list[str] = []
    rows = read_rows(
        **(roles | given), params=params, notices=notices, schema=schema, remembered=roles.keys() - given.keys()
    )
    warn_of([f"eval_set: {notice}" for notice in notices])
    return LabelledTable(rows)
