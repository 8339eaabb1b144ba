"""Which settings of a model carry over to a training that is `like` it."""

import pytest

from models_core import Spec
from models_core.errors import DataError
from models_core.inheritance import Precedent, inherit
from models_core.options import Limits
from models_core.table import ColumnProfile

BASE = {"algorithm": "logistic", "target": "y"}
COLUMNS = [ColumnProfile(name=name, type="number", missing=0) for name in "abcwy"]
CURVE = {"kind": "curve", "monotone": "increasing"}


def like(old, stated):
    precedent = Precedent(Spec.model_validate(BASE | old), {}, {})
    spec, notices = inherit(stated, precedent, Limits(), COLUMNS)
    return spec.model_dump(exclude_defaults=True), " ".join(n.message for n in notices)


@pytest.mark.parametrize(
    ("old", "stated", "expected"),
    [
        (
            {"seed": 3, "weight": "w", "options": {"l2": 1, "l1": 2}, "transform": {"degree": 2}},
            {"options": {"l2": 5}, "seed": 0},
            {"weight": "w", "options": {"l2": 5, "l1": 2}, "transform": {"degree": 2}},
        ),
        ({"validation": {"dataset_id": "old", "folds": 3}}, {}, {"validation": {"folds": 3}}),
        ({"exclude": ["a", "gone"], "categorical": ["gone"]}, {}, {"exclude": ["a"]}),
        ({"exclude": ["a"]}, {"features": ["A", "b"]}, {"features": ["A", "b"]}),
        ({"exclude": ["a"]}, {"exclude": []}, {}),
        ({"transform": {"interactions": [["a", "b"]]}}, {"exclude": ["b"]}, {"exclude": ["b"]}),
        ({"columns": {"a": CURVE}}, {"categorical": ["a"]}, {"categorical": ["a"]}),
        ({"categorical": ["a"]}, {"columns": {"a": CURVE}}, {"columns": {"a": CURVE}}),
        (
            {"columns": {"a": CURVE, "b": CURVE}},
            {"columns": {"A": {"monotone": "decreasing"}}},
            {"columns": {"A": CURVE | {"monotone": "decreasing"}, "b": CURVE}},
        ),
        ({"features": ["a", "w"]}, {"weight": "w"}, {"features": ["a"], "weight": "w"}),
        ({}, {"target": "c"}, {"target": "c", "exclude": ["y"]}),
    ],
)
def test_what_is_stated_wins_and_the_rest_carries_over(old, stated, expected):
    assert like(old, stated) == (BASE | expected, "")


@pytest.mark.parametrize(
    ("old", "stated", "kept", "left"),
    [
        (
            {"options": {"l2": 1}, "positive": 0},
            {"algorithm": "lda"},
            {"positive": 0},
            "options.l2",
        ),
        ({"positive": 0, "seed": 1}, {"algorithm": "linear"}, {"seed": 1}, "positive"),
        ({"options": {"learning_rate": 0.1}}, {"algorithm": "perceptron"}, {}, "learning_rate"),
        ({"columns": {"a": CURVE}}, {"algorithm": "perceptron"}, {}, "columns"),
        ({"options": {"firth": True}}, {"options": {"l2": 1}}, {}, "options.firth"),
        ({"transform": {"degree": 2}}, {"transform": {"auto": True}}, {}, "transform.degree"),
        ({"validation": {"time": "c"}}, {"validation": {"random": True}}, {}, "validation.time"),
        ({"positive": 0}, {"target": "c"}, {"exclude": ["y"]}, "positive"),
    ],
)
def test_what_would_clash_is_left_behind_with_a_warning(old, stated, kept, left):
    spec, warning = like(old, stated)
    assert spec == BASE | stated | kept
    assert f"{left}`" in warning


def test_settings_that_need_one_another_carry_over_together():
    options = {"threshold": 0.3, "calibrate": True}
    old = {"algorithm": "perceptron", "options": options, "transform": {"pca": 2}}
    spec, _ = like(old, {"transform": {"kernel": {"type": "rbf"}}})
    assert (spec["options"], spec["transform"]) == (options, {"kernel": {"type": "rbf"}})


def test_a_stated_option_that_does_not_apply_is_still_refused():
    with pytest.raises(DataError, match=r"`options\.power` does not apply to logistic"):
        like({"options": {"l2": 1}}, {"options": {"power": 1.2}})
