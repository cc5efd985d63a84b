"""The arguments of `fit` and `predict`, turned into tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from hgb.data.arrays import is_dask
from hgb.data.dataset import DATA_PARAMETERS, Dataset, Labelled, read_rows
from hgb.data.options import ReadOptions
from hgb.data.sources import read_feature_blocks, read_features
from hgb.data.table import Column, Schema, Table
from hgb.data.targets import Targets, read_offset
from hgb.errors import InputError
from hgb.model import store
from hgb.model.model import Model
from hgb.training.problem import check_offset

_EVAL_KEYS = ("data", "y", "sample_weight", "group", "offset")


def as_dataset(data: Any, params: dict[str, Any], schema: Schema | None, **roles: Any) -> Dataset:
    """`schema` is that of a model that the fit continues."""
    if not isinstance(data, Dataset):
        own = {name: params[name] for name in DATA_PARAMETERS if name in params}
        return Dataset(data, **roles, **own, _schema=schema)
    for name, value in roles.items():
        if value is not None:
            raise InputError(f"`{name}` cannot take effect on a Dataset, which is already binned. Pass it to Dataset.")
    if params.get("max_bins", data.max_bins) != data.max_bins:
        raise InputError(f"The Dataset was binned with max_bins={data.max_bins}. Pass max_bins to Dataset.")
    return data


@contextmanager
def read_eval_sets(eval_set: Any, dataset: Dataset, params: dict[str, Any]) -> Iterator[list[Labelled]]:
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


def _read_labelled(item: Any, schema: Schema, like: Targets, params: dict[str, Any]) -> Labelled:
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
    return Labelled(read_rows(**(roles | given), params=params, schema=schema))


def cluster_scores(model: Model, frame: Any, offset: Any, options: ReadOptions, rounds: int | None) -> np.ndarray:
    """Each partition of a Dask frame is scored where it is, on one thread."""
    import dask

    from hgb.data.paged.cluster import partitions_with

    content, beside = dask.delayed(store.to_bytes(model)), {"offset": offset} if is_dask(offset) else {}
    score = dask.delayed(_partition_scores)
    parts = [
        score(content, part, None if beside else offset, options, rounds) for part in partitions_with(frame, beside)
    ]
    return np.concatenate(dask.compute(*parts))


def _partition_scores(content: bytes, part: Any, offset: Any, options: ReadOptions, rounds: int | None) -> np.ndarray:
    model, (frame, beside) = store.from_bytes(content), part
    if not len(frame):
        return np.zeros((0, len(model.base_score)))
    return model.scores(*read_for_model(model, frame, beside.get("offset", offset), options), rounds, 1)


def read_for_model(model: Model, data: Any, offset: Any, options: ReadOptions) -> tuple[Table, np.ndarray | None]:
    """All the rows to predict, and their offset."""
    if offset is None and not model.offset and not isinstance(data, Dataset):
        return read_features(data, model.schema, options=options)[0], None
    return next(_blocks(model, data, offset, options, (), whole=True, all_at_once=True))[:2]


def blocks_for_model(
    model: Model, data: Any, offset: Any, options: ReadOptions, keep: Sequence[str] = ()
) -> Iterator[tuple[Table, np.ndarray | None, dict[str, Column]]]:
    """As `read_for_model`, in blocks of bounded size if `data` is a file, and with the columns in `keep`."""
    return _blocks(model, data, offset, options, keep, whole=not (offset is None or isinstance(offset, str)))


def _blocks(
    model: Model,
    data: Any,
    offset: Any,
    options: ReadOptions,
    keep: Sequence[str],
    whole: bool,
    all_at_once: bool = False,
) -> Iterator[tuple[Table, np.ndarray | None, dict[str, Column]]]:
    names: list[str] = []
    blocks: Any
    if isinstance(data, Dataset):
        blocks = [(data.table_for(model.schema), {})]
        offset = data.all_targets.offset if offset is None and data.roles.offset is not None else offset
    else:
        if isinstance(offset, str) or (offset is None and not isinstance(model.offset, bool)):
            named: Any = offset or model.offset
            names = [named] if isinstance(named, str) else named
        arguments: dict[str, Any] = {"keep": list(dict.fromkeys([*keep, *names])), "options": options}
        blocks = _naming_offset(
            names,
            lambda: (
                [read_features(data, model.schema, **arguments)]
                if whole
                else read_feature_blocks(data, model.schema, **arguments)
            ),
        )
    for table, kept in blocks:
        given = [kept[name] for name in names] or offset
        values = None if given is None else read_offset(given, table.rows, options.decimal)
        values = model.loss.spread_offset(values)
        check_offset(values, bool(model.offset), len(model.base_score), "the data to predict")
        first = 0
        for piece in [table] if all_at_once else table.pieces():
            yield piece, None if values is None else values[first : first + piece.rows], kept
            first += piece.rows


def _naming_offset(names: list[str], read: Any) -> Iterator[Any]:
    """A user who lacks the offset's column may not know that it is one."""
    try:
        yield from read()
    except InputError as error:
        if any(repr(name) in str(error) for name in names):
            raise InputError(f"{error} The model is trained with that column as its offset.") from None
        raise
