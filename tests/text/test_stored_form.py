"""A predictor stored by version 1 of the kind `text` keeps giving the answers that it gave then."""

from pathlib import Path

import numpy as np
from pytest import approx

from models_core.predictor import Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Table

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
