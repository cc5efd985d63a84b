"""Features of a text column: its length, whether it has a word, and a linear score of all its words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from hgb.binning.features import ColumnCache, Feature
from hgb.binning.text_terms import LANES, TextTerms
from hgb.jit.structs import round_up
from hgb.table.table import Categories, Numbers, Schema, are_levels, in_use

PRESENT = np.array([0.5])  # the edges of a feature that is 0 or 1

_CHUNK_CHARACTERS = 1 << 20  # that are tokenised at a time


def tokenised(columns: ColumnCache, index: int) -> tuple[np.ndarray, list[TextTerms]]:
    """Each row's place among a column's distinct texts, and these in consecutive chunks."""

    def make() -> tuple[np.ndarray, list[TextTerms]]:
        column = in_use(columns[index])
        chunks = np.cumsum(_lengths(column.levels)) // _CHUNK_CHARACTERS
        ends = [0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), len(chunks)]
        return column.codes, [TextTerms.of(column.levels[first:stop]) for first, stop in pairwise(ends)]

    return columns.shared(("terms", index), make)


def per_row(columns: ColumnCache, index: int, of: Callable[[TextTerms], np.ndarray]) -> np.ndarray:
    """From values for each text, along the first axis, to float32 values for each row. A missing text has NaN."""
    codes, chunks = tokenised(columns, index)
    parts = list(map(of, chunks))
    return np.concatenate([*parts, np.full((1, *parts[0].shape[1:]), np.nan)], dtype=np.float32)[codes]


def _lengths(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts))


@dataclass(frozen=True, eq=False)
class TextFeature(Feature):
    reads = "text"
    column: int
    edges: np.ndarray

    def _has_valid_inputs(self, schema: Schema) -> bool:
        is_column = type(self.column) is int and 0 <= self.column < len(schema.columns)
        return is_column and schema.columns[self.column].has_strings


@dataclass(frozen=True, eq=False)
class TextLength(TextFeature):
    kind = "text_length"

    def read(self, columns: ColumnCache) -> Numbers:
        column = in_use(columns[self.column])
        return Numbers(np.append(_lengths(column.levels), np.nan)[column.codes])

    def detail(self, schema: Schema) -> str:
        return "length"


@dataclass(frozen=True, eq=False)
class WordPresence(TextFeature):
    kind = "word"
    word: str
    key: int

    def read(self, columns: ColumnCache) -> Numbers:
        return Numbers(per_row(columns, self.column, lambda chunk: chunk.holds(self.key)))

    def detail(self, schema: Schema) -> str:
        return f"has {self.word!r}"

    def is_valid(self, schema: Schema) -> bool:
        sound = isinstance(self.word, str) and type(self.key) is int and 0 <= self.key < 2**32
        return sound and super().is_valid(schema)


@dataclass(frozen=True, eq=False)
class TextScore(TextFeature):
    """A linear model of TF-IDF. The scores of one column, one for each class or target, share their arrays."""

    kind, out_of_fold = "text_score", True
    index: int  # its column of `weights`
    output: int  # the class or target that it predicts
    keys: np.ndarray  # the vocabulary's hashes, sorted
    idf: np.ndarray  # by key, and then one for any other token
    weights: np.ndarray  # (keys, scores)
    raising: list[str]  # the strongest words
    lowering: list[str]

    @cached_property
    def _padded(self) -> np.ndarray:
        scores = self.weights.shape[1]
        return np.pad(self.weights, ((0, 1), (0, round_up(scores, LANES) - scores)))

    def read(self, columns: ColumnCache) -> Numbers:
        def scores(chunk: TextTerms) -> np.ndarray:
            return chunk.tf_idf(self.keys, self.idf).times(self._padded)[:, : self.weights.shape[1]]

        family = columns.shared((self.column, id(self.weights)), lambda: per_row(columns, self.column, scores))
        return Numbers(family[:, self.index])

    def detail(self, schema: Schema) -> str:
        return "text score" + f" {self.output}" * (self.weights.shape[1] > 1)

    def is_valid(self, schema: Schema) -> bool:
        keys, idf, weights = self.keys, self.idf, self.weights
        typed = keys.dtype == np.uint32 and idf.dtype == weights.dtype == np.float32
        shaped = keys.ndim == 1 and idf.shape == (len(keys) + 1,) and weights.ndim == 2 and len(weights) == len(keys)
        if not (typed and shaped and type(self.index) is type(self.output) is int and self.output >= 0):
            return False
        sound = len(keys) and (keys[1:] > keys[:-1]).all() and np.isfinite(weights).all() and (idf > 0).all()
        named = are_levels(self.raising) and are_levels(self.lowering)
        return bool(sound and named and 0 <= self.index < weights.shape[1] and super().is_valid(schema))


def commonest_words(index: int, column: Categories, count: int) -> list[WordPresence]:
    """Judged by some of the texts."""
    step = sum(map(len, column.levels)) // _CHUNK_CHARACTERS + 1
    terms = TextTerms.of(column.levels[::step])
    return word_features(index, terms, np.bincount(terms.terms.columns, minlength=terms.terms.width) - 1, count)


def word_features(column: int, terms: TextTerms, merits: np.ndarray, count: int) -> list[WordPresence]:
    """For the words whose `merits`, which are by term, are highest and above 0."""
    words = np.flatnonzero((terms.spans[:, 1] > 0) & (merits > 0))
    best = words[np.argsort(-merits[words], kind="stable")[:count]].tolist()
    return [WordPresence(column, PRESENT, terms.word(term), int(terms.term_keys[term])) for term in best]
