"""Answers as the named columns of a table: those of a CSV reply, and of a scoring's result."""

from typing import Any

import orjson

from app.services.scoring import Scored
from models_core.arrays import Mask
from models_core.data.table import Label
from models_core.schema.predictor import Predictor
from models_core.scoring.explain import Explanation


def answer_columns(predictor: Predictor, scored: Scored) -> dict[str, Any]:
    """The kept columns as they were given, and then a list for each part of the answer."""
    answers: list[tuple[str, list[Any]]] = [("prediction", scored.predictions)]
    if scored.probabilities is not None:
        names = [f"probability_{label}" for label in predictor.classes or []]
        answers += zip(names, scored.probabilities.T.tolist(), strict=True)
    if scored.intervals is not None:
        answers += zip(["low", "high"], scored.intervals.T.tolist(), strict=True)
    if scored.sets is not None:
        answers.append(("set", set_members(predictor, scored.sets)))
    if scored.explanation:
        answers += _explanation_columns(predictor, scored, scored.explanation)
    columns = dict(scored.kept)
    for name, values in answers:
        # A kept column may itself be called `prediction`.
        while name in columns:
            name += "_"
        columns[name] = values
    return columns


def set_members(predictor: Predictor, sets: Mask) -> list[list[Label]]:
    classes = predictor.classes or []
    return [[c for c, is_in in zip(classes, row, strict=True) if is_in] for row in sets.tolist()]


def predicted_scores(predictor: Predictor, scored: Scored) -> list[int]:
    """For each row, which of the model's scores is the predicted class's."""
    labels = predictor.score_labels
    if len(labels) == 1:
        return [0] * len(scored.predictions)
    # By identity, since Python holds the labels true and 1 equal.
    places = {id(label): at for at, label in enumerate(labels)}
    return [places[id(label)] for label in scored.predictions]


def _explanation_columns(
    predictor: Predictor, scored: Scored, explanation: Explanation
) -> list[tuple[str, list[Any]]]:
    predicted = predicted_scores(predictor, scored)
    cells = range(len(predicted)), predicted
    moving_words = scored.moving_words or [{}]
    names = [f"contribution_{name}" for name in predictor.features]
    return [
        ("score", scored.scores[cells].tolist()),
        ("baseline", explanation.baselines[predicted].tolist()),
        *zip(names, explanation.contributions[cells].T.tolist(), strict=True),
        *(
            (f"words_{name}", [orjson.dumps(row[name]).decode() for row in moving_words])
            for name in moving_words[0]
        ),
    ]
