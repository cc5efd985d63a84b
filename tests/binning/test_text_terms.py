"""The tokeniser and its sparse products, against scikit-learn's vectorisers and dense algebra."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

from hgb.binning.text_terms import LANES, SparseRows, TextTerms
from hgb.training.feature_engineering import text_ridge


def dense(rows):
    return sparse.csr_array((rows.values, rows.columns, rows.starts), (len(rows.starts) - 1, rows.width)).toarray()


def random_texts(seed, count=60):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcéß7я"), rng.integers(2, 9))) for _ in range(40)]
    return [rng.choice([" ", ", ", "|"]).join(rng.choice(words, rng.integers(0, 12))) for _ in range(count)]


def words_of(text):
    terms = TextTerms.of([text])
    return {terms.word(term) for term in range(len(terms.term_keys))} - {""}


@pytest.mark.parametrize("seed", range(3))
def test_terms_are_scikit_learns_words_and_pairs(seed):
    texts = random_texts(seed)
    counts = CountVectorizer(ngram_range=(1, 2), preprocessor=str.casefold).fit_transform(texts).toarray()
    expected = np.where(counts > 0, 1 + np.log(counts.clip(1)), 0)
    found = dense(TextTerms.of(texts).terms)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, rtol=1e-5)


def test_a_words_tokens_are_itself_and_scikit_learns_grams():
    words = ["to", "boost", "boosting", "roosting", "banana"]
    terms = TextTerms.of(words)
    tokens = dense(terms.terms) @ dense(terms.tokens)
    analyse = CountVectorizer(analyzer="char", ngram_range=(3, 5)).build_analyzer()
    grams = CountVectorizer(analyzer=lambda word: analyse(f" {word} ")).fit_transform(words).toarray()
    np.testing.assert_allclose(tokens @ tokens.T, np.eye(len(words)) + 0.09 * grams @ grams.T, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Straße, STRASSE", {"strasse"}),
        ("cafe\u0301 café ＣＡＦÉ", {"café"}),
        ("Comedy|Sci-Fi", {"comedy", "sci", "fi"}),
        ("很好 ok", {"很", "好", "ok"}),
        ("हिन्दी भाषा", {"हिन्दी", "भाषा"}),
        ("wow!😀 $5", {"wow", "!", "😀", "$", "5"}),
        ("a\0b \ud800", {"a", "b"}),
        ("...", set()),
    ],
)
def test_words_in_any_script(text, words):
    assert words_of(text) == words


def design_of(texts):
    terms = TextTerms.of(texts)
    idf = np.random.default_rng(0).uniform(1, 3, len(terms.token_keys) + 1).astype(np.float32)
    rows = SparseRows(
        np.arange(len(texts) + 1), np.arange(len(texts), dtype=np.int32), np.ones(len(texts), "f4"), len(texts)
    )
    return text_ridge.Design(rows, terms.tf_idf(terms.token_keys, idf))


def test_each_lane_is_the_ridge_regression_without_its_fold(monkeypatch):
    monkeypatch.setattr(text_ridge, "PENALTIES", (0.5,))
    monkeypatch.setattr(text_ridge, "_STEPS", 40)
    rng, design = np.random.default_rng(1), design_of(random_texts(0, 200))
    X = dense(design.texts.terms) @ dense(design.texts.tokens)
    y = X @ rng.normal(size=X.shape[1])
    y, weight, folds = y - y.mean(), rng.uniform(0.5, 2, 200), rng.integers(text_ridge.FOLDS, size=200)
    weights = text_ridge.fit_ridge(design, y, weight, folds, lambda: None)
    for lane in range(LANES):
        own = folds != lane
        centred = y[own] - np.average(y[own], weights=weight[own])
        expected = Ridge(0.5, fit_intercept=False).fit(X[own], centred, weight[own]).predict(X)
        np.testing.assert_allclose(design.times(weights)[:, lane], expected, atol=0.01)
