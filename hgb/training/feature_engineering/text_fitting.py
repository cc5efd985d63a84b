"""Fits the features of a text column on a sample of its rows, and bins the training rows by them.

Scores are cross-fitted: a training row's comes from a model that has not seen the row's fold.
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, cast

import numpy as np

from hgb.binning import quantiles
from hgb.binning.features import Feature
from hgb.binning.text_features import TextLength, TextScore, per_row, tokenised, word_features
from hgb.binning.text_terms import SparseRows, TextTerms
from hgb.builders.row_state.train_masks import TrainMask, page_mask, row_draws
from hgb.dataset.partitions import Partitions, concatenated
from hgb.dataset.storage.paged_partitions import Page
from hgb.jit.thread_pool import ThreadPool
from hgb.table.table import Categories, Numbers, Schema, in_use
from hgb.training.feature_engineering.point_sample import drawn_rows
from hgb.training.feature_engineering.target_encoding import TargetEncoder, bins_of
from hgb.training.feature_engineering.text_ridge import FOLDS, Design, fit_ridge
from hgb.training.training_set import TrainingSet

SAMPLED_CHARACTERS = 24_000_000
BYTES_A_CHARACTER = 60  # of the sample, at most, while it is tokenised and fitted
MOST_SCORES = 32  # of more classes, the commonest have one
WORDS = 24  # that each get a feature

_ROW_CHARACTERS = 20  # a row takes as much memory as this much text
_VOCABULARY, _WEIGHTS = 1 << 18, 1 << 20  # the most tokens, and the most weights of all the scores
_FEWEST_WORD_ROWS = 10
_STRONGEST = 8
_TAIL = 0.002  # of the targets at each end, which are clipped so that no outlier leads the fit


class TextFitter:
    """One text column. Its sample and vocabulary do not depend on the target, so all the runs of a fit share them."""

    def __init__(self, train_set: TrainingSet, column: int, seed: int, characters: float) -> None:
        self._train_set, self._column, self._seed = train_set, column, seed
        size = train_set.partitions.sum(_characters, train_set.schema, column) + _ROW_CHARACTERS * train_set.bins.rows
        self._rows = drawn_rows(train_set, None, seed, characters / size * train_set.bins.rows)
        sample = in_use(cast(Categories, train_set.train.table.take_column(column, self._rows)))
        self._present, self._terms = sample.codes >= 0, TextTerms.of(sample.levels)
        starts, codes = np.append(0, np.cumsum(self._present)), sample.codes[self._present]
        self._texts = SparseRows(starts, codes, np.ones(len(codes), np.float32), len(sample.levels))
        self._keys, self._idf = self._vocabulary(min(_VOCABULARY, _WEIGHTS // min(train_set.outputs, MOST_SCORES)))

    @cached_property
    def _design(self) -> Design:
        return Design(self._texts, self._terms.tf_idf(self._keys, self._idf))

    def _vocabulary(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The commonest tokens among the distinct texts. Those that tie at the limit are all left out."""
        terms, tokens = self._terms.terms, self._terms.tokens
        by_term = np.bincount(terms.columns, minlength=terms.width)
        counts = np.bincount(tokens.columns, np.repeat(by_term, np.diff(tokens.starts)), tokens.width)
        kept = counts > (np.partition(counts, -most - 1)[-most - 1] if len(counts) > most else 0)
        texts = len(terms.starts) - 1
        idf = 1 + np.log((1 + texts) / (1 + np.append(counts[kept], 1).clip(max=texts)))
        return self._terms.token_keys[kept], idf.astype(np.float32)

    def fit(
        self, keep: Partitions, array: Hashable, train_mask: TrainMask | None, bins: int, check: Callable[[], None]
    ) -> list[Feature]:
        """The features, whose bins go into the pages' `array`. There are none if the words predict nothing."""
        train_set, rule = self._train_set, (self._seed, train_mask, self._train_set.time_buckets(FOLDS, train_mask))
        train_set.mark_groups()
        folds = concatenated(train_set.map_rows(self._rows, lambda page, own: _folds(page, *rule)[own]))
        labels = train_set.train.labels.take(self._rows)
        weight = (self._present & (folds < FOLDS)) * (1.0 if labels.weight is None else labels.weight)
        if not (weight.any() and len(self._keys)):
            return []
        weight /= weight[weight > 0].mean()
        learned = train_set.train.labels.learned(train_mask)
        encoder = TargetEncoder.of(train_set.loss, learned, train_set.outputs, MOST_SCORES)
        fitted = {}
        for output, target in zip(encoder.channels.tolist(), encoder.encoder(labels).T[encoder.channels], strict=True):
            target = _standardised(target, weight)
            if (weights := fit_ridge(self._design, target, weight, folds, check)) is not None:
                fitted[output] = weights
        if not fitted:
            return []
        features = self._features(fitted, folds, weight, bins)
        keep.map(_store_bins, array, train_set.schema, features, list(fitted.values()), rule)
        return features

    def _features(self, fitted: dict[int, np.ndarray], folds: np.ndarray, weight: np.ndarray, bins: int) -> list[Any]:
        """The scores, and then the words."""
        design, learned = self._design, weight > 0
        weights = np.column_stack([own[:-1, FOLDS] for own in fitted.values()])
        values = [Numbers(design.times(own)[np.arange(len(folds)), folds][learned]) for own in fitted.values()]
        terms = self._terms.terms
        by_text = np.bincount(self._texts.columns, learned[self._present], self._texts.width)
        rows = np.bincount(terms.columns, np.repeat(by_text, np.diff(terms.starts)), terms.width)
        spread = np.sqrt(rows * (1 - rows / learned.sum())) * (rows >= _FEWEST_WORD_ROWS)
        scores: list[TextScore] = []
        merits = np.zeros(terms.width)
        for (output, own), cuts in zip(
            fitted.items(), quantiles.cut_columns(values, None, bins, ThreadPool(1)), strict=True
        ):
            effects = design.texts.tokens.times(own)[:, FOLDS] * spread
            merits += effects**2
            strongest = (word_features(self._column, self._terms, sign * effects, _STRONGEST) for sign in (1, -1))
            raising, lowering = ([feature.word for feature in found] for found in strongest)
            arrays = self._keys, self._idf, weights
            scores.append(TextScore(self._column, cuts.edges, len(scores), output, *arrays, raising, lowering))
        return [*scores, *word_features(self._column, self._terms, merits, WORDS)]


def _characters(page: Page, schema: Schema, column: int) -> float:
    return float(np.nansum(TextLength(column, np.zeros(0)).read(page.column_cache(schema)).values))


def _standardised(target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    low, high = np.quantile(target[weight > 0], [_TAIL, 1 - _TAIL])
    target = target.clip(low, high) if low < high else target
    target = (target - np.average(target, weights=weight)) * (weight > 0)
    return target / max(abs(target).max(), 1e-300)


def _folds(page: Page, seed: int, train_mask: TrainMask | None, by_period: np.ndarray | None) -> np.ndarray:
    """Spans of time, or else drawn for each group. A held-out row has the lane that learns from all the others."""
    folds = (row_draws(page, seed, 11) * FOLDS).astype(np.int64) if by_period is None else by_period[page["period"]]
    return folds if train_mask is None else np.where(page_mask(page, train_mask), folds, FOLDS)


def _store_bins(
    page: Page, array: Hashable, schema: Schema, features: list[Any], weights: list[np.ndarray], rule: tuple[Any, ...]
) -> None:
    columns, first, folds = page.column_cache(schema), features[0], _folds(page, *rule)
    chunks = {id(chunk): chunk.tf_idf(first.keys, first.idf) for chunk in tokenised(columns, first.column)[1]}

    def out_of_fold(own: np.ndarray) -> np.ndarray:
        return per_row(columns, first.column, lambda chunk: chunks[id(chunk)].times(own))[np.arange(page.rows), folds]

    values = list(map(out_of_fold, weights))
    values += [feature.read(columns).values for feature in features[len(weights) :]]
    page.keep_cold(array, bins_of(values, [feature.edges for feature in features], page.pool))
