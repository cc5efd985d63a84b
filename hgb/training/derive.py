"""A problem's features as the settings ask for them: with derived ones added, and forbidden ones left out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hgb.data.cutting import bin_table, cut_features
from hgb.data.derived import OPERATIONS, Arithmetic
from hgb.data.features import Columns, Feature, Levels, Number
from hgb.data.table import Kind
from hgb.errors import InputError
from hgb.params import Settings
from hgb.runtime.team import Team
from hgb.training import constraints, statistics
from hgb.training.problem import Problem

MANY_LEVELS = 64  # with more, a search for sets of levels mostly finds noise, and statistics do better


class Deriver:
    """Keeps the work that the many runs of one fit can share."""

    def __init__(self, problem: Problem, settings: Settings, team: Team) -> None:
        self._problem, self._team, self._max_bins = problem, team, settings.max_bins
        self._columns = Columns(problem.train.table)
        self._directions = constraints.column_directions(settings.monotone_constraints, problem.schema)
        self._groups = constraints.column_groups(settings.interaction_constraints, problem.schema)
        self._arithmetic: dict[tuple[int, str, int], tuple[Feature, np.ndarray]] = {}

    def permits(self, *columns: int) -> bool:
        """Whether the constraints allow a feature derived from these columns."""
        return constraints.may_derive(columns, self._directions, self._groups)

    def level_count(self, column: int) -> int:
        return self._columns.shared(
            ("levels", column), lambda: np.count_nonzero(np.bincount(self._columns[column].codes + 1)[1:])
        )

    def problem(self, settings: Settings, seed: int, training: Any = None) -> Problem:
        """Whatever depends on the target is fitted on the `training` rows alone."""
        problem = self._problem
        many = [
            feature.column
            for feature in problem.features
            if settings.target_statistics
            and isinstance(feature, Levels)
            and self.level_count(feature.column) > MANY_LEVELS
        ]
        kept = [
            position
            for position, feature in enumerate(problem.features)
            if type(feature) is Number
            or (
                feature.inputs[0] not in many
                and (feature.detail(problem.schema) is None or self.permits(*feature.inputs))
            )
        ]
        encoded = [(column,) for column in many] + [
            self._pair(pair, "category_pairs", "category") for pair in settings.category_pairs or ()
        ]
        added = self._numbers(settings.number_pairs or ()) + self._statistics(encoded, seed, training)
        if not added and len(kept) == len(problem.features):
            return problem
        features = [problem.features[position] for position in kept] + [feature for feature, _ in added]
        return replace(problem, features=features, bins=self._stacked(kept, [bins for _, bins in added]))

    def _stacked(self, kept: list[int], added: list[Any]) -> Any:
        return self._problem.bins.stack(kept, added)

    def _pair(self, pair: Any, parameter: str, kind: Kind) -> tuple[int, int]:
        schema = self._problem.schema
        columns = constraints.positions(pair, schema, parameter) if isinstance(pair, list | tuple) else []
        if len(set(columns)) != 2 or any(schema.columns[column].kind != kind for column in columns):
            raise InputError(f"Each of {parameter} must name two different {kind} columns; got {pair!r}.")
        if not self.permits(*columns):
            raise InputError(f"{parameter} joins {pair!r}, which the monotone or interaction constraints forbid.")
        return columns[0], columns[1]

    def _numbers(self, wanted: Sequence[Any]) -> list[tuple[Feature, np.ndarray]]:
        keys = []
        for item in wanted:
            if not isinstance(item, list | tuple) or len(item) != 3 or item[1] not in tuple(OPERATIONS):
                raise InputError(f"Each of number_pairs must be [column, one of + - * /, column]; got {item!r}.")
            first, second = self._pair(item[::2], "number_pairs", "number")
            keys.append((first, item[1], second))
        new = [key for key in keys if key not in self._arithmetic]
        for start in range(0, len(new), 8):  # a few at a time, since each is a column of floats until it is binned
            uncut: list[Feature] = [Arithmetic(*key, self._scale(*key), np.zeros(0)) for key in new[start : start + 8]]
            self._arithmetic.update(zip(new[start:], self._cut(uncut), strict=False))
        return [self._arithmetic[key] for key in keys]

    def _cut(self, uncut: list[Feature]) -> list[tuple[Feature, Any]]:
        table, weight = self._problem.train.table, self._problem.targets.weight
        features, readers = cut_features(uncut, table, weight, self._max_bins, self._team)
        return list(zip(features, bin_table(features, table, self._team, readers).columns, strict=True))

    def _scale(self, first: int, operation: str, second: int) -> float:
        """Sums and differences need columns of like spread. Those that are alike already probably share a unit."""
        spreads = {first: 0.0, second: 0.0}
        for feature in self._problem.features:
            if type(feature) is Number and feature.column in spreads and len(feature.edges):
                edges, tail = feature.edges, len(feature.edges) // 8
                spreads[feature.column] = float(edges[-1 - tail]) - float(edges[tail])
        ratio = spreads[first] / spreads[second] if operation in "+-" and spreads[second] else 1.0
        return ratio if 1e-30 < ratio < 0.5 or 2 < ratio < 1e30 else 1.0

    def _statistics(self, encoded: Sequence[tuple[int, ...]], seed: int, training: Any) -> list[tuple[Feature, Any]]:
        if not encoded:
            return []
        problem, labels = self._problem, self._problem.train.labels
        recipe = statistics.Recipe.of(
            problem.loss, labels if training is None else labels.take(training), problem.outputs
        )
        return self._encode(encoded, recipe, seed, training)

    def _encode(
        self, encoded: Sequence[tuple[int, ...]], recipe: statistics.Recipe, seed: int, training: Any
    ) -> list[tuple[Feature, Any]]:
        problem = self._problem
        terms = recipe.terms(problem.train.labels, training)
        timeline = statistics.Timeline.of(statistics.slots(seed, len(terms), 0, problem.kin, training))
        made = (
            statistics.encode(self._columns, indices, terms, recipe.names, timeline, self._max_bins, self._team)
            for indices in encoded
        )
        return [pair for features, bins in made for pair in zip(features, bins, strict=True)]
