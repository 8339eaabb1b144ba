"""From a text to its terms, its vector and its words' shares."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.feature_extraction.text import TfidfVectorizer

from models_core.blocks import draws
from models_core.columns import ngrams
from models_core.columns.ngrams import TextSample, is_free_text, learn_vocabulary, words_and_grams
from models_core.columns.word_weights import TermWeights, pack_terms, unpack_terms, word_effects
from models_core.predictor import Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Table
from tests.text.data import CHINESE_FILLER, CHINESE_TOPICS, tickets

TEXTS = tickets(60)["text"]
CHINESE = tickets(60, topics=CHINESE_TOPICS, filler=CHINESE_FILLER, space="")["text"]


def test_vectors_are_those_of_scikit_learn():
    vocabulary = learn_vocabulary(TEXTS)
    peers = [
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    ]
    expected = np.hstack([peer.fit_transform(TEXTS).toarray() for peer in peers])
    assert vocabulary.phrases == peers[0].get_feature_names_out().tolist()
    assert vocabulary.grams == peers[1].get_feature_names_out().tolist()
    for text, row in zip(TEXTS, expected, strict=True):
        terms, values = vocabulary.vector(text)
        assert terms.tolist() == np.flatnonzero(row).tolist()
        assert values == approx(row[terms])


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ("Don't!", ["don", "t", "!"]),
        ("ＳＴＲＡßＥ", ["strasse"]),
        ("cafe\u0301", ["café"]),
        ("हिन्दी", ["हिन्दी"]),
        ("iPhone很好。", ["iphone", "很", "好"]),
        ("good👍", ["good", "👍"]),
    ],
)
def test_words_in_many_scripts(run, words):
    assert words_and_grams(run)[0] == words


def test_unknown_words_weaken_the_known():
    vocabulary = learn_vocabulary(TEXTS)
    alone, diluted = (vocabulary.vector(text)[1] for text in ("refund", "refund жжж ююю"))
    assert (diluted < alone).all()


@given(st.lists(st.text() | st.sampled_from([*TEXTS[:3], *CHINESE[:3], "a" * 700]), max_size=4))
def test_any_text_packs_and_its_words_add_up(pieces):
    text = "".join(pieces)
    vocabulary = learn_vocabulary([text[::2], text[: len(text) // 2], *TEXTS[:3]])
    assert unpack_terms(pack_terms(vocabulary.grams), 10**6) == vocabulary.grams
    drawn = np.random.default_rng(0).normal(size=(len(vocabulary), 3)).astype(np.float32)
    weights = TermWeights.rounded(drawn, 1.0)
    shares = [share for _, share in word_effects(vocabulary, weights, text, 1)]
    assert sum(shares) == approx(weights.scores(*vocabulary.vector(text))[1], abs=1e-9)


def test_the_sample_does_not_depend_on_the_blocks(monkeypatch):
    monkeypatch.setattr(ngrams, "SAMPLE_CHARACTERS", 500)
    drawn = draws(np.arange(len(TEXTS)), seed=0)
    whole = TextSample.of(TEXTS, drawn)
    first, *rest = (TextSample.of(TEXTS[at : at + 20], drawn[at : at + 20]) for at in (0, 20, 40))
    assert sum(rest, first).texts == whole.texts
    assert 500 <= sum(map(len, whole.texts)) < 600


def test_a_bounded_vocabulary_keeps_the_common_terms(monkeypatch):
    monkeypatch.setattr(ngrams, "MOST_COUNTED_TERMS", 2_000)
    monkeypatch.setattr(ngrams, "MOST_TERMS", 100)
    vocabulary = learn_vocabulary([f"always {7_919 * n:x}" for n in range(2_000)])
    assert len(vocabulary) == 100
    assert vocabulary.counts[vocabulary.phrase_index["always"]] == 2_000


@pytest.mark.parametrize(
    ("examples", "distinct", "rows", "expected"),
    [
        (TEXTS, 60, 60, True),
        (CHINESE, 60, 60, True),
        (TEXTS, 900, 100_000, True),
        (["neither agree nor disagree", "agree a little bit"], 5, 60, False),
        (["Ada Lovelace", "Alan Turing"], 60, 60, False),
        (["张伟", "王秀英"], 60, 60, False),
        (["+44 20 7946 0958", "2024-01-05 10:00:00 UTC"], 60, 60, False),
        (["3f2a9c1e-77aa-4d0b-9c1e-0b5e7d1a2c3f"], 60, 60, False),
    ],
)
def test_free_text_is_told_from_categories_and_codes(examples, distinct, rows, expected):
    assert is_free_text(examples, distinct, rows) == expected


ANSWERS = {
    "GREAT, great films 👍": [0.076617, 0.045238, 0.878145],
    "很难看": [0.388075, 0.100498, 0.511427],
    "dull": [0.267558, 0.402455, 0.329988],
}


def test_version_1_still_opens_and_reads_text_the_same_way():
    stored = (Path(__file__).parent / "version_1.json").read_bytes()
    scorer = Scorer(Predictor.model_validate_json(stored))
    probabilities = scorer.probability(Table.from_columns({"text": list(ANSWERS)}))
    assert probabilities == approx(np.array(list(ANSWERS.values())), abs=1e-6)
