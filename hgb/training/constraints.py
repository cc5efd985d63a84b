"""Monotone and interaction constraints, from the user's columns to features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hgb.binning.features import Feature
from hgb.errors import InputError
from hgb.model.trees import Tree, leaf_nodes
from hgb.table.column_names import Names
from hgb.table.table import Schema

# What the last entry of `interaction_constraints` may say of the columns that are in no group.
OTHERS_ALONE, OTHERS_UNUSED = "others_alone", "others_unused"


def positions(columns: Any, schema: Schema, parameter: str) -> list[int]:
    names = Names(schema.names, "the features")
    return [names.positions[name] for name in names.resolve(list(columns), parameter)]


def monotone_by_column(constraints: Any, schema: Schema) -> np.ndarray:
    """1, -1 or 0 for each column."""
    monotone = np.zeros(len(schema.columns))
    if constraints is None:
        return monotone
    if not isinstance(constraints, Mapping):
        if len(constraints) != len(monotone):
            raise InputError(f"monotone_constraints has {len(constraints)} entries for {len(monotone)} columns.")
        constraints = dict(zip(schema.names, constraints, strict=True))
    for column, direction in constraints.items():
        position = positions([column], schema, "monotone_constraints")[0]
        if not np.isscalar(direction) or direction not in (-1, 0, 1):
            raise InputError(f"monotone_constraints[{column!r}] must be 1, -1 or 0; got {direction!r}.")
        if direction and schema.columns[position].has_strings and not schema.columns[position].order:
            raise InputError(
                f"Column {schema.names[position]!r} holds categories, which have no order to be monotone in. "
                "An ordered Categorical has one."
            )
        monotone[position] = direction
    return monotone


def column_groups(constraints: Any, schema: Schema) -> list[set[int]]:
    """The groups of columns that may interact. By default the columns in none of them form one more."""
    if constraints is None:
        return []
    has_rule = len(constraints) > 0 and str(constraints[-1]) in (OTHERS_ALONE, OTHERS_UNUSED)
    constraints, rule = (constraints[:-1], constraints[-1]) if has_rule else (constraints, None)
    if not all(isinstance(group, list | tuple | set) and group for group in constraints):
        raise InputError(f"interaction_constraints must be a list of lists of columns; got {constraints!r}.")
    groups = [set(positions(group, schema, "interaction_constraints")) for group in constraints]
    others = set(range(len(schema.columns))).difference(*groups)
    if rule == OTHERS_UNUSED and not groups:
        raise InputError("interaction_constraints leaves no column to learn from.")
    if rule == OTHERS_ALONE:
        return [*groups, *({column} for column in sorted(others))]
    return groups if rule == OTHERS_UNUSED else [*groups, others]


def may_derive(columns: Sequence[int], monotone: np.ndarray, groups: list[set[int]]) -> bool:
    """A derived feature, such as a date's weekday, need not rise with its column."""
    return not monotone[list(columns)].any() and (not groups or any(group.issuperset(columns) for group in groups))


def feature_groups(features: Sequence[Feature], groups: list[set[int]]) -> list[np.ndarray]:
    return [np.array([group.issuperset(feature.inputs) for feature in features]) for group in groups]


def clip_to_monotone(tree: Tree, values: np.ndarray, monotone: np.ndarray) -> np.ndarray:
    """Leaf values that were estimated afresh, clipped so that they obey the constraints as the tree's own did."""
    nodes, counts = leaf_nodes(tree.splits), tree.nodes["count"]
    totals = np.zeros(len(counts))
    totals[nodes] = values * counts[nodes]
    splits = list(enumerate(zip(tree.splits["node"].tolist(), monotone[tree.splits["feature"]].tolist(), strict=True)))
    for index, (node, _) in reversed(splits):
        totals[node] = totals[2 * index + 1] + totals[2 * index + 2]
    means, bounds = totals / np.maximum(counts, 1), np.tile([-np.inf, np.inf], (len(counts), 1))
    for index, (node, direction) in splits:
        left, right = 2 * index + 1, 2 * index + 2
        bounds[left] = bounds[right] = bounds[node]
        if direction:
            low, high = (left, right) if direction > 0 else (right, left)
            middle = (means[left] + means[right]) / 2
            bounds[low, 1] = bounds[high, 0] = min(max(middle, bounds[node, 0]), bounds[node, 1])
    return np.clip(values, *bounds[nodes].T)
