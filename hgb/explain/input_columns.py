"""Input columns as explanations change and name them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hgb.model.model import Model
from hgb.table.table import Categories, Column, Numbers, Table, is_missing


def used_columns(model: Model) -> list[int]:
    inputs = [feature.inputs for feature in model.features] + [trend.inputs for trend in model.trends]
    return sorted(set().union(*inputs))


def by_column(model: Model, table: Table) -> Table:
    """The table with a matrix taken apart. Columns that the model does not read are not copied out."""
    if table.matrix is None:
        return table
    matrix = table.matrix if isinstance(table.matrix, np.ndarray) else table.matrix.tocsc()
    whole = Table(table.schema, table.rows, matrix=matrix)
    unread = Table(table.schema, table.rows, (Numbers(np.broadcast_to(0.0, table.rows)),) * matrix.shape[1])
    return with_columns(unread, {index: whole.column(index) for index in used_columns(model)})


def with_columns(table: Table, changed: Mapping[int, Column]) -> Table:
    return Table(table.schema, table.rows, tuple(changed.get(at, column) for at, column in enumerate(table.columns)))


def values_of(column: Column) -> list[Any]:
    """Python values, with None for missing."""
    values = np.array([*column.levels, None], object)[column.codes] if isinstance(column, Categories) else column.values
    return [None if absent else value for value, absent in zip(values.tolist(), is_missing(column), strict=True)]


def output_names(model: Model) -> list[str]:
    """One for each raw score. With two classes it is the second's."""
    outputs = len(model.base_score)
    if model.classes is not None:
        return [str(label) for label in model.classes.tolist()[-outputs:]]
    if len(quantiles := getattr(model.loss, "quantiles", ())) > 1:
        return [f"quantile {level:g}" for level in quantiles]
    if model.target_names and len(model.target_names) == outputs:
        return list(model.target_names)
    return ["prediction"] if outputs == 1 else [f"output {index}" for index in range(outputs)]
