import json
import subprocess
import sys

import numpy as np
import pytest

import models_core
from models_core import DataError
from models_core.options import Limits
from models_core.spec_checks import check_spec
from models_core.table import ColumnProfile, LevelCount
from tests.support.processes import ROOT
from tests.training.support import customers, few_passes, fitted, refusal, spec_of


def number(name, distinct=50):
    return ColumnProfile(
        name=name, type="number", missing=0, distinct=distinct, minimum=0, maximum=1
    )


def text(name, distinct, count):
    top = [LevelCount(level=f"v{at}", count=count) for at in range(min(distinct, 10))]
    return ColumnProfile(name=name, type="text", missing=0, distinct=distinct, top_levels=top)


def refused(spec, profiles=None, **arguments):
    with pytest.raises(DataError) as caught:
        check_spec(spec, profiles, Limits(), **arguments)
    return caught.value


def test_the_public_surface():
    assert models_core.__all__ == ["DataError", "Model", "Spec", "Table", "train"]


def test_checking_and_scoring_load_no_heavy_library():
    code = (
        "import sys, models_core, models_core.spec_checks, models_core.training.evaluate;"
        "sys.exit(bool({'scipy', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


@pytest.mark.parametrize(
    ("algorithm", "fields", "blamed"),
    [
        ("perceptron", {"options": {"l2": 1}}, "l2"),
        ("perceptron", {"options": {"solver": "gd"}}, "solver"),
        ("perceptron", {"options": {"threshold": 0.3}}, "calibrate"),
        ("perceptron", {"options": {"multiclass": "multinomial"}}, "multiclass"),
        ("linear", {"options": {"class_weight": "balanced"}}, "class_weight"),
        ("linear", {"options": {"firth": True}}, "firth"),
        ("linear", {"options": {"threshold": 0.5}}, "threshold"),
        ("linear", {"options": {"solver": "exact", "max_iterations": 5}}, "max_iterations"),
        ("logistic", {"options": {"solver": "exact"}}, "exact"),
        ("logistic", {"options": {"solver": "bfgs", "learning_rate": 0.1}}, "learning_rate"),
        ("logistic", {"options": {"solver": "cg", "l1": 1}}, "l1"),
        ("logistic", {"options": {"firth": True, "l2": "auto"}}, "firth"),
        ("logistic", {"options": {"calibrate": True}}, "calibrate"),
        ("logistic", {"options": {"shuffle": False}}, "shuffle"),
        ("lda", {"options": {"intercept": False}}, "intercept"),
        ("lda", {"options": {"max_iterations": 3}}, "max_iterations"),
        ("linear", {"transform": {"pca": 1, "kernel": {"type": "rbf"}}}, "pca"),
        ("linear", {"transform": {"interactions_only": True}}, "interactions_only"),
        ("linear", {"transform": {"kernel": {"type": "rbf", "degree": 2}}}, "kernel.degree"),
        ("linear", {"transform": {"pca": 1}, "options": {"initial": [0, 0]}}, "initial"),
    ],
)
def test_an_option_that_does_not_apply_is_named(algorithm, fields, blamed):
    error = refused(spec_of(algorithm, **fields))
    assert error.code == "option_not_applicable"
    assert blamed in error.detail


@pytest.mark.parametrize("algorithm", ["perceptron", "linear", "logistic", "lda"])
@pytest.mark.parametrize(
    "fields",
    [
        {"transform": {"degree": 2}},
        {"transform": {"degree": 3, "interactions_only": True, "standardize": False}},
        {"transform": {"pca": 0.9}},
        {"transform": {"kernel": {"type": "rbf", "components": 20}}},
        {"transform": {"kernel": {"type": "polynomial", "components": 20}}},
        {"transform": {"pca": 3}, "selection": {"method": "leave_one_out"}},
    ],
)
def test_every_transform_works_with_every_algorithm(algorithm, fields):
    columns = customers(400, classes=0 if algorithm == "linear" else 2)
    scores = fitted(columns, algorithm, weight="w", **fields, **few_passes(algorithm)).metrics.train
    if fields["transform"].get("standardize", True) or algorithm != "perceptron":
        assert scores.r2 > 0.2 if algorithm == "linear" else scores.auc > 0.65
    assert scores.rows == np.count_nonzero(columns["w"])


def test_names_match_in_any_letter_case():
    spec = spec_of("linear", " PRICE", features=["rooms"], categorical=["ROOMS"], weight="w")
    checked = check_spec(spec, [number("Rooms"), number("Price"), number("W")], Limits())
    assert (checked.target, checked.weight) == ("Price", "W")
    assert checked.features == checked.categorical == ["Rooms"]


@pytest.mark.parametrize(
    ("algorithm", "fields", "code", "blamed"),
    [
        ("linear", {"target": "prize"}, "unknown_column", "'prize'"),
        ("linear", {"features": ["a", "y"]}, "column_used_twice", "'y'"),
        ("linear", {"features": ["a", "A"]}, "column_used_twice", "'a'"),
        ("linear", {"features": []}, "no_features", "features"),
        ("linear", {"target": "kind"}, "not_a_number", "'kind'"),
        ("linear", {"weight": "kind"}, "not_a_number", "'kind'"),
        ("linear", {"transform": {"pca": 9}}, "option_not_applicable", "pca"),
        (
            "linear",
            {"features": ["a"], "options": {"initial": [0]}},
            "invalid_initial",
            "2 numbers",
        ),
        ("linear", {"options": {"initial": [0] * 9}}, "invalid_initial", "initial"),
        ("logistic", {"target": "same"}, "one_class", "'v0'"),
        ("logistic", {}, "too_many_classes", "linear"),
        ("lda", {"target": "kind", "options": {"threshold": 0.2}}, "option_not_applicable", "two"),
        ("lda", {"target": "kind", "options": {"class_weight": {"z": 2}}}, "unknown_class", "'z'"),
    ],
)
def test_columns_are_checked_before_any_row_is_read(algorithm, fields, code, blamed):
    profiles = [number("a"), number("y", None), text("kind", 3, 10), text("same", 1, 30)]
    error = refused(spec_of(algorithm, **fields), profiles)
    assert error.code == code
    assert blamed in error.detail


def test_a_wide_expansion_is_refused_by_counting():
    profiles = [number(f"x{at}") for at in range(5_000)] + [number("y")]
    assert refused(spec_of("linear", transform={"degree": 20}), profiles).code == "too_many_terms"
    square = spec_of("linear", transform={"degree": 2})
    common = [text("a", 100, 100), text("b", 100, 100), number("y")]
    assert refused(square, common, rows=10_000).code == "too_many_terms"
    to_be_pooled = [text("a", 900, 2), text("b", 900, 2), number("x"), number("y")]
    assert check_spec(square, to_be_pooled, Limits(), rows=1_000) == square


def test_training_refuses_a_wide_expansion_without_profiles():
    columns = {f"x{at}": np.arange(3.0) * (at + 1) for at in range(40)} | {"y": [1, 2, 4]}
    assert refusal(columns, "linear", transform={"degree": 9}).code == "too_many_terms"


@pytest.mark.parametrize(
    ("part", "change"),
    [("prior", [1.0]), ("prior", [2.0, -1.0]), ("spec", {"algorithm": "linear", "target": "y"})],
)
def test_an_import_whose_parts_disagree_is_refused(part, change):
    exported = json.loads(fitted(customers(50, classes=2), "lda").to_json())
    with pytest.raises(DataError, match=f"`{part}` does not fit"):
        models_core.Model.from_json(json.dumps(exported | {part: change}))


@pytest.mark.parametrize("named", [None, "x"])
def test_an_import_whose_spec_names_another_exposure_is_refused(named):
    columns = {"x": [1, 2, 3, 4], "years": [1, 2, 1, 2], "y": [1, 3, 2, 6]}
    exported = json.loads(fitted(columns, "poisson", exposure="years").to_json())
    exported["spec"]["exposure"] = named
    with pytest.raises(DataError, match="`spec` does not fit"):
        models_core.Model.from_json(json.dumps(exported))


def test_a_measurement_is_not_taken_for_classes():
    error = refusal(customers(40), "logistic")
    assert (error.code, "linear" in error.detail) == ("too_many_classes", True)


def test_terms_whose_names_would_swamp_the_model_are_refused():
    columns = {f"{at}" + "x" * 20_000: [0, 1, at + 2] for at in range(50)} | {"y": [1, 2, 3]}
    error = refusal(columns, "linear", transform={"degree": 2})
    assert (error.code, "Shorten the names" in error.detail) == ("too_many_terms", True)
