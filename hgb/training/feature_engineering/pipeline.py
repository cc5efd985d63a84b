"""A training set's features as the settings ask for them: with derived ones added, and forbidden ones left out."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hgb.binning.binarize import MAX_BINS
from hgb.binning.derived_features import OPERATIONS, Arithmetic, DateDifference
from hgb.binning.features import Calendar, Feature, Levels, Number
from hgb.binning.text_features import TextLength
from hgb.builders.row_state.train_masks import TrainMask
from hgb.dataset.bin_mapper import BinMapper
from hgb.dataset.bin_table import page_bins
from hgb.dataset.partitions import Partitions
from hgb.dataset.storage.paged_partitions import Page
from hgb.errors import InputError
from hgb.jit.thread_pool import ThreadPool
from hgb.model.trees import Tree
from hgb.model.trend import Trend
from hgb.params import FINEST_BINS, Settings
from hgb.table.levels import MANY_LEVELS
from hgb.table.table import Kind, Schema
from hgb.training import constraints
from hgb.training.feature_engineering import target_encoding
from hgb.training.feature_engineering.coarse_bins import coarsened
from hgb.training.feature_engineering.joint_fitting import FITTERS, Family, store_bins
from hgb.training.feature_engineering.kernel_start import start_trees
from hgb.training.feature_engineering.point_sample import draw_points
from hgb.training.feature_engineering.text_fitting import BYTES_A_CHARACTER, SAMPLED_CHARACTERS, TextFitter
from hgb.training.feature_engineering.trend_fitting import fit_trend
from hgb.training.training_set import BinsSize, TrainingSet

LEVEL_FEATURES, FEWEST_LEVEL_ROWS = 15, 5  # for the levels that a column's own feature has no bin for

_UNIQUE = 0.95
_SUMMED_CELLS = 1 << 21  # with more keys, or less memory, each pass over pages takes fewer buckets


class BinsPlace(NamedTuple):
    """Where each page keeps a derived feature's bins."""

    array: Hashable
    row: int


Binned = list[tuple[Feature, BinsPlace]]
Check = Callable[[], None]  # raises to give up


class FeaturePipeline:
    """Keeps the work that the many runs of one fit can share."""

    def __init__(self, train_set: TrainingSet, settings: Settings, pool: ThreadPool) -> None:
        self._train_set, self._pool, self._max_bins = train_set, pool, min(settings.max_bins, MAX_BINS)
        self._seed = settings.random_state
        self._branch = train_set.partitions.branch(pool=pool)
        self._numbering = itertools.count()
        self._rarer: dict[int, Binned] = {}
        self._monotone = constraints.monotone_by_column(settings.monotone_constraints, train_set.schema)
        self._groups = constraints.column_groups(settings.interaction_constraints, train_set.schema)
        self._finer: dict[int, Binned] = {}
        self._families: dict[Hashable, tuple[Family, Hashable]] = {}
        self._arithmetic: dict[tuple[int, str, int], tuple[Feature, BinsPlace]] = {}
        self._differences: dict[tuple[int, int], tuple[Feature, BinsPlace]] = {}
        self._text_characters = min(SAMPLED_CHARACTERS, (settings.memory_limit or np.inf) / 2 / BYTES_A_CHARACTER)
        self._text_fitters: dict[int, TextFitter] = {}
        # These two keep each mask, whose id is in the key.
        self._texts: dict[Hashable, tuple[TrainMask | None, Binned]] = {}
        self._trends: dict[Hashable, tuple[TrainMask | None, Trend | None]] = {}

    def permits(self, *columns: int) -> bool:
        """Whether the constraints allow a feature derived from these columns."""
        return constraints.may_derive(columns, self._monotone, self._groups)

    @cached_property
    def many_levels(self) -> dict[int, Levels]:
        """By column, the features of those that are to have target statistics."""
        return {
            feature.column: feature
            for feature in self._train_set.features
            if isinstance(feature, Levels)
            and np.count_nonzero(self._train_set.level_counts(feature.column)[1]) > MANY_LEVELS
            and not self._is_unique_text(feature.column)
        }

    def _is_unique_text(self, column: int) -> bool:
        """Whether it is learned from by its words, and too few of its rows share a level to add to that."""
        train_set = self._train_set
        is_text = train_set.schema.columns[column].also_text
        return is_text and int(np.count_nonzero(train_set.level_counts(column)[1])) > _UNIQUE * train_set.bins.rows

    def has_choice_of_levels(self, params: dict[str, Any]) -> bool:
        """Whether `keep_levels` is unset, and would matter."""
        return params["target_statistics"] and "keep_levels" not in params and bool(self.many_levels)

    def train_set(
        self, settings: Settings, seed: int, train_mask: TrainMask | None = None, check: Check = lambda: None
    ) -> TrainingSet:
        """Whatever depends on the target is fitted on the training rows alone. `check` is called between columns."""
        train_set = self._train_set
        many = self.many_levels if settings.target_statistics else {}
        replaced = {} if settings.keep_levels else many
        kept = [
            position
            for position, feature in enumerate(train_set.features)
            if type(feature) is Number
            or (
                feature.inputs[0] not in replaced
                and _is_wanted(feature, settings)
                and (feature.detail(train_set.schema) is None or self.permits(*feature.inputs))
            )
        ]
        encoded = [(column,) for column in many] + [
            self._pair(pair, "category_pairs", "category") for pair in settings.category_pairs or ()
        ]
        added = self._numbers(settings.number_pairs or ())
        added += self._date_differences(settings.date_pairs or ())
        for column in self._text_columns(settings):
            added += self._text_features(column, train_mask, check)
        added += self._finer_numbers(settings.fine_columns or ())
        for feature in many.values() if settings.keep_levels else ():
            check()
            if feature.column not in self._rarer:
                self._rarer[feature.column] = self._rarer_levels(feature)
            added += self._rarer[feature.column]
        if settings.trend and not train_set.init_model:
            train_set = replace(train_set, trend=self._trend(settings, train_mask))
        with self._branch.branch() as scratch:
            for made in self._statistics(scratch, encoded, seed, train_mask):
                check()
                added += made
            start: Sequence[Tree] = ()
            for name in FITTERS:
                if getattr(settings, name) is not None:
                    check()
                    family, array = self._family(scratch, name, settings, seed, train_mask)
                    if family and name == "kernel_scores":
                        start = start_trees(train_set, family, len(kept) + len(added), settings)
                    added += [(own, BinsPlace(array, own.index)) for own in family.features] if family else []
            if not (kept or added):
                raise InputError("With these values of text_features and date_parts, no column is left to learn from.")
            features = [train_set.features[position] for position in kept]
            coarse = coarsened(features, settings.max_bins, seed) if settings.max_bins < self._max_bins else {}
            if not (added or coarse) and len(kept) == len(train_set.features):
                return train_set
            stacked, merged = train_set.partitions.branch(), {at: bins for at, (_, bins) in coarse.items()}
            cells = sum(scratch.map_beside([stacked], _stack, kept, [place for _, place in added], merged))
        features = [coarse[at][0] if at in coarse else own for at, own in enumerate(features)]
        features += [feature for feature, _ in added]
        size = BinsSize(train_set.bins.rows, cells)
        return replace(train_set.on(stacked), features=features, bins=size, start_trees=start)

    def _text_columns(self, settings: Settings) -> list[int]:
        """The words of a category are one more target statistic of it."""
        return [
            column
            for column, spec in enumerate(self._train_set.schema.columns if settings.text_features else ())
            if (spec.kind == "text" or (spec.also_text and settings.target_statistics)) and self.permits(column)
        ]

    def _text_features(self, column: int, train_mask: TrainMask | None, check: Check) -> Binned:
        """All runs on the same rows share them."""
        key = column, id(train_mask)
        if key not in self._texts:
            check()
            if column not in self._text_fitters:
                self._text_fitters[column] = TextFitter(self._train_set, column, self._seed, self._text_characters)
            array = "derived", next(self._numbering)
            features = self._text_fitters[column].fit(self._branch, array, train_mask, self._max_bins, check)
            self._texts[key] = train_mask, [(feature, BinsPlace(array, row)) for row, feature in enumerate(features)]
        return self._texts[key][1]

    def _date_differences(self, wanted: Sequence[Any]) -> Binned:
        pairs = [self._pair(pair, "date_pairs", "date") for pair in wanted]
        for pair in pairs:
            if pair not in self._differences:
                [self._differences[pair]] = self._cut([DateDifference(*pair, np.zeros(0))])
        return [self._differences[pair] for pair in pairs]

    def _trend(self, settings: Settings, train_mask: TrainMask | None) -> Trend | None:
        schema, wanted = self._train_set.schema, settings.trend
        columns = constraints.positions(wanted, schema, "trend")
        kinds = [schema.columns[column].kind for column in columns]
        if kinds[0] not in ("date", "number") or kinds[1:] not in ([], ["category"]):
            raise InputError(f"trend must name a date or number column, and perhaps a category too; got {wanted!r}.")
        if not self.permits(*columns):
            raise InputError("trend names a column that the monotone or interaction constraints forbid it.")
        by, key = columns[1] if columns[1:] else None, (*columns, id(train_mask))
        if key not in self._trends:
            self._trends[key] = train_mask, fit_trend(self._train_set, columns[0], by, train_mask).trend
        trend = self._trends[key][1]
        return trend and replace(trend, damping=settings.trend_damping)

    def _family(
        self, scratch: Partitions, name: str, settings: Settings, seed: int, train_mask: TrainMask | None
    ) -> tuple[Family | None, Hashable]:
        """The joint features that the parameter `name` asks for, and the array of their bins.

        Models on all the rows share those that store rows, which are slow to find and large.
        """
        train_set, importance = self._train_set, self._importance(getattr(settings, name), name)
        is_shared = train_mask is None and name != "projections"
        key, seed = (name, *importance.items()), self._seed if is_shared else seed
        if is_shared and key in self._families:
            return self._families[key]
        sample = draw_points(train_set, importance, train_mask, seed, FITTERS[name].sampled_rows, FITTERS[name].by_rank)
        if sample is None:
            return None, None
        ids = train_set.group_ids_of(sample.rows) if train_set.mark_groups() else sample.rows
        bins = min(settings.max_bins, self._max_bins) if name == "projections" else self._max_bins
        if (family := FITTERS[name].fit(sample, ids.astype(np.int64), seed, bins)) is None:
            return None, None
        array, edges = ("derived", next(self._numbering)), [feature.edges for feature in family.features]
        arguments = array, train_set.schema, family.sample.standardiser, family.values, edges, train_mask
        (self._branch if is_shared else scratch).map(store_bins, *arguments)
        if is_shared:
            self._families[key] = family, array
        return family, array

    def _importance(self, wanted: Any, parameter: str) -> dict[int, float]:
        schema = self._train_set.schema
        columns = constraints.positions(wanted, schema, parameter)
        for spec in (schema.columns[column] for column in columns):
            if held := {"date": "dates", "text": "text"}.get(spec.kind):
                raise InputError(f"{parameter} takes number and category columns, but {spec.name!r} holds {held}.")
        if not self.permits(*columns):
            raise InputError(f"{parameter} joins columns that the monotone or interaction constraints keep apart.")
        weights = np.array(list(wanted.values())) if isinstance(wanted, Mapping) else np.ones(len(columns))
        return dict(zip(columns, np.maximum(weights / weights.max(), 1e-12).tolist(), strict=False))

    def _finer_numbers(self, wanted: Sequence[Any]) -> Binned:
        schema, features = self._train_set.schema, self._train_set.features
        columns = constraints.positions(wanted, schema, "fine_columns")
        for column in columns:
            if schema.columns[column].kind != "number":
                raise InputError(f"fine_columns must name number columns; got {schema.names[column]!r}.")
            if column not in self._finer:
                first = [next(feature for feature in features if feature.inputs == (column,))]
                finer, array = self._bin_mapper.finer(first, schema, FINEST_BINS), ("derived", next(self._numbering))
                if finer:
                    self._branch.map(_keep_bins, array, finer, schema)
                self._finer[column] = [(feature, BinsPlace(array, row)) for row, feature in enumerate(finer)]
        return [binned for column in columns for binned in self._finer[column]]

    def _rarer_levels(self, commonest: Levels) -> Binned:
        """One feature has bins for 254 levels, so the next commonest go into further features."""
        levels, counts = self._train_set.level_counts(commonest.column)
        size, binned = self._max_bins - 1, set(commonest.levels)
        codes = np.argsort(-counts, kind="stable")[: (LEVEL_FEATURES + 1) * size]
        rest = [levels[code] for code in codes if counts[code] >= FEWEST_LEVEL_ROWS and levels[code] not in binned]
        starts = range(0, len(rest), size)[:LEVEL_FEATURES]
        return self._cut([Levels(commonest.column, rest[at : at + size]) for at in starts]) if rest else []

    def _pair(self, pair: Any, parameter: str, kind: Kind) -> tuple[int, int]:
        schema = self._train_set.schema
        columns = constraints.positions(pair, schema, parameter) if isinstance(pair, list | tuple) else []
        if len(set(columns)) != 2 or any(schema.columns[column].kind != kind for column in columns):
            raise InputError(f"Each of {parameter} must name two different {kind} columns; got {pair!r}.")
        if not self.permits(*columns):
            raise InputError(f"{parameter} joins {pair!r}, which the monotone or interaction constraints forbid.")
        return columns[0], columns[1]

    def _numbers(self, wanted: Sequence[Any]) -> Binned:
        keys = []
        for item in wanted:
            if not isinstance(item, list | tuple) or len(item) != 3 or item[1] not in tuple(OPERATIONS):
                raise InputError(f"Each of number_pairs must be [column, one of + - * /, column]; got {item!r}.")
            first, second = self._pair(item[::2], "number_pairs", "number")
            keys.append((first, item[1], second))
        new = [key for key in keys if key not in self._arithmetic]
        for start in range(0, len(new), 8):  # a few at a time, since each is a column of floats until it is binned
            unfitted: list[Feature] = [
                Arithmetic(*key, self._scale(*key), np.zeros(0)) for key in new[start : start + 8]
            ]
            self._arithmetic.update(zip(new[start:], self._cut(unfitted), strict=False))
        return [self._arithmetic[key] for key in keys]

    @cached_property
    def _bin_mapper(self) -> BinMapper:
        train_set = self._train_set
        weighted = train_set.targets.weight is not None
        return BinMapper(self._branch, train_set.bins.rows, weighted, self._max_bins, self._pool)

    def _cut(self, unfitted: list[Feature]) -> Binned:
        array = "derived", next(self._numbering)
        features = self._bin_mapper.fit_and_bin(
            unfitted, self._train_set.schema, lambda page, bins: page.keep_cold(array, bins.columns)
        )
        return [(feature, BinsPlace(array, row)) for row, feature in enumerate(features)]

    def _scale(self, first: int, operation: str, second: int) -> float:
        """Sums and differences need columns of like spread. Those that are alike already probably share a unit."""
        spreads = {first: 0.0, second: 0.0}
        for feature in self._train_set.features:
            if type(feature) is Number and feature.column in spreads and len(feature.edges):
                edges, tail = feature.edges, len(feature.edges) // 8
                spreads[feature.column] = float(edges[-1 - tail]) - float(edges[tail])
        ratio = spreads[first] / spreads[second] if operation in "+-" and spreads[second] else 1.0
        return ratio if 1e-30 < ratio < 0.5 or 2 < ratio < 1e30 else 1.0

    def _statistics(
        self, scratch: Partitions, encoded: Sequence[tuple[int, ...]], seed: int, train_mask: TrainMask | None
    ) -> Iterator[Binned]:
        if not encoded:
            return
        train_set = self._train_set
        encoder = target_encoding.TargetEncoder.of(
            train_set.loss, train_set.train.labels.learned(train_mask), train_set.outputs
        )
        train_set.mark_groups()
        by_period = train_set.time_buckets(target_encoding.TIME_BUCKETS, train_mask)
        scratch.map(target_encoding.prepare, encoder, seed, train_mask, by_period)
        bin_mapper = BinMapper(scratch, train_set.bins.rows, False, self._max_bins, self._pool)
        cells = int(min(_SUMMED_CELLS, train_set.spare / 32 / (self._pool.threads + 4)))
        for indices in encoded:
            features = target_encoding.encode(scratch, train_set.schema, indices, encoder.names, bin_mapper, cells)
            if train_set.time:
                features.pop()  # the count, which takes in later rows
            yield [(feature, BinsPlace(("statistics", indices), row)) for row, feature in enumerate(features)]


def _is_wanted(feature: Feature, settings: Settings) -> bool:
    if isinstance(feature, Calendar):
        return settings.date_parts is None or feature.part in settings.date_parts
    return settings.text_features or not isinstance(feature, TextLength)


def _keep_bins(page: Page, array: Hashable, features: list[Feature], schema: Schema) -> None:
    page.keep_cold(array, page_bins(page, features, schema))


def _stack(page: Page, targets: list[Page], kept: list[int], added: list[BinsPlace], merged: dict[int, Any]) -> int:
    """Give the target its bins, and return their cells. `merged` has new bins for the old ones of some columns."""
    bins = page.bins.stack(kept, [page[place.array][place.row] for place in added])
    for column, new in merged.items():
        bins.columns[column] = new.take(bins.columns[column])
    targets[0].set_bins(bins)
    return bins.cells
