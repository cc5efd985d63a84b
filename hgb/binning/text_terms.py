"""Texts as sparse matrices. A text has terms, which are its words and word pairs, and a word has character n-grams.

Terms and n-grams are known by 32-bit hashes. docs/model-format.md states them, as model files depend on them.
"""

import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hgb.jit.decorators import inline, kernel
from hgb.jit.ops import load, minimum, splat, store
from hgb.jit.structs import Float32Array, Float32Array2D, Int32Array, Int64Array, Struct, UInt8Array

LANES = 8  # a dense matrix that is multiplied has a multiple of this many columns

_UNKNOWN, _GAP, _LETTER, _WHOLE_WORD = range(4)
_SIGNS = "!?#@%&"  # punctuation that says something
_WORD_SEED, _PAIR_SEED, _GRAM_SEED = 0x811C9DC5, 0x2F0B4C87, 0x5BD1E995
_SHORTEST_GRAM, _LONGEST_GRAM = 3, 5
_GRAM_VALUE = 0.3  # beside 1 for the word itself, which has about fifteen

_roles = np.zeros(0x110000, np.uint8)  # by code point, filled in as they are met


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int

    def times(self, dense: np.ndarray) -> np.ndarray:
        """Each row is added up in a fixed order, so it does not depend on the other rows."""
        job = self._job(dense, np.empty((len(self.starts) - 1, dense.shape[1]), np.float32))
        _multiply(job)
        return job.out

    def transposed_times(self, dense: np.ndarray) -> np.ndarray:
        job = self._job(dense, np.zeros((self.width, dense.shape[1]), np.float32))
        _multiply_transposed(job)
        return job.out

    def _job(self, dense: np.ndarray, out: np.ndarray) -> _SparseProduct:
        return _SparseProduct(starts=self.starts, columns=self.columns, values=self.values, dense=dense, out=out)


class _SparseProduct(Struct):
    starts: Int64Array
    columns: Int32Array
    values: Float32Array
    dense: Float32Array2D
    out: Float32Array2D


@kernel
def _multiply(job: _SparseProduct) -> None:
    for row in range(len(job.out)):
        for lane in range(0, job.out.shape[1], LANES):
            total = splat(0.0, np.float32, LANES)
            for at in range(job.starts[row], job.starts[row + 1]):
                total += load(job.dense[job.columns[at]], lane, LANES) * job.values[at]
            store(job.out[row], lane, total)


@kernel
def _multiply_transposed(job: _SparseProduct) -> None:
    for row in range(len(job.dense)):
        for lane in range(0, job.out.shape[1], LANES):
            own = load(job.dense[row], lane, LANES)
            for at in range(job.starts[row], job.starts[row + 1]):
                sums = job.out[job.columns[at]]
                store(sums, lane, load(sums, lane, LANES) + own * job.values[at])


class _Tokens(Struct):
    characters: Int32Array
    roles: UInt8Array
    firsts: Int64Array  # the span of characters of each text, or of each word
    stops: Int64Array
    starts: Int64Array  # from here on the results: where each one's hashes start
    hashes: Int64Array
    places: Int32Array  # of each hash that is a word's, its first character and its length; 0 and 0 for a pair


@inline
def _mixed(hash_: int, value: int) -> int:
    """A step of FNV-1a."""
    return (hash_ ^ value) * 16777619 & 0xFFFFFFFF


@kernel
def _find_terms(job: _Tokens) -> None:
    count = 0
    for text in range(len(job.firsts)):
        at, stop, previous = job.firsts[text], job.stops[text], -1
        while at < stop:
            first, word = at, _mixed(_WORD_SEED, int(job.characters[at]))
            at += 1
            if job.roles[first] == _GAP:
                continue
            while at < stop and job.roles[first] == _LETTER and job.roles[at] == _LETTER:
                word = _mixed(word, int(job.characters[at]))
                at += 1
            job.hashes[count], job.places[2 * count], job.places[2 * count + 1] = word, first, at - first
            count += 1
            if previous >= 0:
                job.hashes[count] = _mixed(_mixed(_PAIR_SEED, previous), word)
                count += 1
            previous = word
        job.starts[text + 1] = count


@kernel
def _find_grams(job: _Tokens) -> None:
    """A word has a space at each end. The first place of each is left for the term itself."""
    count = 0
    for term in range(len(job.firsts)):
        low, high = job.firsts[term], job.stops[term]
        count += 1
        for first in range(low - 1, high - 1 if high - low > 1 else low - 1):
            gram = _GRAM_SEED
            for at in range(first, minimum(first + _LONGEST_GRAM, high + 1)):
                gram = _mixed(gram, int(job.characters[at]) if low <= at < high else 32)
                if at - first >= _SHORTEST_GRAM - 1:
                    job.hashes[count] = gram
                    count += 1
        job.starts[term + 1] = count


def _role(character: str) -> int:
    """Chinese and Japanese have no spaces, so each wide character is a word, and pairs of them are terms."""
    category = unicodedata.category(character)
    if category[0] in "LMN":
        return _WHOLE_WORD if unicodedata.east_asian_width(character) == "W" else _LETTER
    return _WHOLE_WORD if category in ("So", "Sc") or character in _SIGNS else _GAP


def _roles_of(characters: np.ndarray) -> np.ndarray:
    roles = _roles[characters]
    if roles.all():
        return roles
    for code in np.unique(characters[roles == _UNKNOWN]).tolist():
        _roles[code] = _role(chr(code))
    return _roles[characters]


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _numbered(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `np.unique` gives with the firsts and the inverse, in a fifth of its time."""
    packed = hashes << 31 | np.arange(len(hashes))
    packed.sort()
    order = (packed & 2**31 - 1).astype(np.int32)
    packed >>= 31
    is_first = np.diff(packed, prepend=-1) != 0
    numbers = np.empty(len(hashes), np.int32)
    numbers[order] = np.cumsum(is_first, dtype=np.int32) - 1
    return packed[is_first].astype(np.uint32), order[is_first], numbers


def _counted(starts: np.ndarray, numbers: np.ndarray, width: int) -> SparseRows:
    """Each text's terms once, with the value 1 + ln(occurrences)."""
    rows = np.arange(len(starts), dtype=np.int64) << 32
    packed = np.repeat(rows[:-1], np.diff(starts)) | numbers
    packed.sort()
    firsts = np.flatnonzero(np.diff(packed, prepend=-1))
    values = 1 + np.log(np.diff(firsts, append=len(packed))).astype(np.float32)
    packed = packed[firsts]
    return SparseRows(np.searchsorted(packed, rows), (packed & 2**31 - 1).astype(np.int32), values, width)


@dataclass(frozen=True)
class TextTerms:
    terms: SparseRows  # (texts, terms)
    tokens: SparseRows  # (terms, tokens): a term's tokens are itself and, if it is a word, its n-grams
    term_keys: np.ndarray  # sorted hashes, as are the next
    token_keys: np.ndarray
    spans: np.ndarray  # (terms, 2): where a word first occurs in `joined`, and its length
    joined: str

    @classmethod
    def of(cls, texts: list[str]) -> TextTerms:
        texts = list(map(folded, texts))
        lengths, joined = np.fromiter(map(len, texts), np.int64, len(texts)), "".join(texts)
        job = _Tokens(characters=np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<i4").astype(np.int32))
        job.roles, job.stops = _roles_of(job.characters), np.cumsum(lengths)
        job.firsts, job.starts = job.stops - lengths, np.zeros(len(texts) + 1, np.int64)
        job.hashes, job.places = np.empty(2 * len(joined), np.int64), np.zeros(4 * len(joined), np.int32)
        _find_terms(job)
        term_keys, firsts, numbers = _numbered(job.hashes[: job.starts[-1]])
        spans, starts = job.places.reshape(-1, 2)[firsts].astype(np.int64), job.starts
        job.firsts, job.stops, job.places = spans[:, 0].copy(), spans.sum(axis=1), np.zeros(0, np.int32)
        job.starts = np.zeros(len(spans) + 1, np.int64)
        job.hashes = np.empty(len(spans) + (_LONGEST_GRAM - _SHORTEST_GRAM + 1) * spans[:, 1].sum(), np.int64)
        _find_grams(job)
        job.hashes[job.starts[:-1]] = term_keys
        token_keys, _, places = _numbered(job.hashes[: job.starts[-1]])
        values = np.full(len(places), _GRAM_VALUE, np.float32)
        values[job.starts[:-1]] = 1
        tokens = SparseRows(job.starts, places, values, len(token_keys))
        return cls(_counted(starts, numbers, len(term_keys)), tokens, term_keys, token_keys, spans, joined)

    def word(self, term: int) -> str:
        first, length = self.spans[term].tolist()
        return self.joined[first : first + length]

    def holds(self, key: int) -> np.ndarray:
        """Which texts have the term with this hash."""
        term, found = np.searchsorted(self.term_keys, key), np.zeros(len(self.terms.starts) - 1, bool)
        if term < len(self.term_keys) and self.term_keys[term] == key:
            found[np.searchsorted(self.terms.starts, np.flatnonzero(self.terms.columns == term), "right") - 1] = True
        return found

    def tf_idf(self, keys: np.ndarray, idf: np.ndarray) -> TfIdf:
        """For a vocabulary of sorted `keys`. `idf` has one more entry, which stands for all other tokens."""
        places = np.searchsorted(keys, self.token_keys)
        places[keys.take(places, mode="clip") != self.token_keys] = len(keys)
        columns = places.astype(np.int32)[self.tokens.columns]
        tokens = SparseRows(self.tokens.starts, columns, self.tokens.values * idf[columns], len(idf))
        by_term = _row_sums(tokens.starts, tokens.values**2)
        lengths = np.sqrt(_row_sums(self.terms.starts, self.terms.values**2 * by_term[self.terms.columns]))
        values = self.terms.values / np.repeat(lengths, np.diff(self.terms.starts))
        return TfIdf(self.terms._replace(values=values), tokens)


def _row_sums(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    rows = SparseRows(starts, np.zeros(len(values), np.int32), values, 1)
    return rows.times(np.ones((1, LANES), np.float32))[:, 0]


class TfIdf(NamedTuple):
    """The matrix (texts, vocabulary), kept as a product, so that a word's n-grams cost nothing for each text."""

    terms: SparseRows
    tokens: SparseRows

    def times(self, dense: np.ndarray) -> np.ndarray:
        return self.terms.times(self.tokens.times(dense))

    def transposed_times(self, dense: np.ndarray) -> np.ndarray:
        return self.tokens.transposed_times(self.terms.transposed_times(dense))
