"""The joint term is kept where columns act together, and nowhere else. The truths are made up."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from models_core import Table, train
from models_core.effects import effects_of
from models_core.joint import Condition, Rule
from models_core.model import Model
from tests.training.support import fitted, in_blocks, named, refusal, spec_of

UNTESTED = {"test_fraction": 0}
JOINT = {"transform": {"auto": True, "joint": True}, "validation": UNTESTED}
AUTO = {"transform": {"auto": True}, "validation": UNTESTED}


def draw(rows, width=4, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(-1, 1, (rows, width)), random


def twist(x):
    """No one or two columns say anything of it."""
    return 4 * x[:, 0] * x[:, 1] * x[:, 2]


def twisted(rows, **more):
    x, random = draw(rows)
    return named(x, y=twist(x) + x[:, 3] + random.normal(0, 0.2, rows), **more)


def scores(model, x, **more):
    return model.scorer().scores(Table.from_columns(named(x, **more)))


def rmse(found, expected):
    return np.sqrt(np.mean((found.ravel() - expected) ** 2))


def test_it_needs_auto():
    refused = refusal({"x": [1, 2], "y": [1, 2]}, "linear", transform={"joint": True})
    assert "`transform.auto`" in refused.detail


def test_thirty_rows_get_the_additive_model():
    columns = twisted(30)
    models = [fitted(columns, "linear", **fields) for fields in (JOINT, AUTO)]
    assert models[0].predictor.model_dump() == models[1].predictor.model_dump()


def test_a_rule_does_not_both_allow_and_refuse_a_blank():
    def below(column, or_blank):
        return Condition(column=column, test="<", value=1, or_blank=or_blank)

    filled = [Condition(column=name, test="!=", value=None) for name in "ac"]
    rule = Rule(conditions=[*filled, below("a", True), below("b", True)], values=[1], share=0.1)
    assert rule.plain_conditions() == [filled[1], below("a", False), below("b", True)]


@pytest.fixture(scope="module")
def smooth():
    return fitted(twisted(1_500), "linear", **JOINT)


@pytest.mark.slow
def test_it_finds_what_three_columns_do_together(smooth):
    x, _ = draw(2_000, seed=1)
    assert rmse(scores(smooth, x), twist(x) + x[:, 3]) < 0.2 * twist(x).std()
    effects = effects_of(smooth)
    (effect,) = (own for own in effects.effects if own.kind == "joint")
    assert not effects.additive
    assert effect.columns[-1] == "x4"
    assert effect.joint.leans_on["x4"] < 0.02
    assert effect.importance == pytest.approx(twist(x).std(), rel=0.1)
    assert effect.joint.share == pytest.approx(twist(x).var() / (twist(x).var() + 1 / 3), abs=0.06)
    assert effect.joint.loss == pytest.approx(0.22, abs=0.04)
    assert effect.joint.loss_without == pytest.approx(np.hypot(twist(x).std(), 0.2), rel=0.1)


@pytest.mark.slow
def test_a_row_has_the_same_digits_alone_and_after_an_export(smooth):
    x, _ = draw(37, seed=1)
    scorer = Model.from_json(smooth.to_json()).scorer()
    alone = [scorer.predict(Table.from_columns(named(row[None])))[0] for row in x]
    assert alone == scores(smooth, x).ravel().tolist()


@pytest.mark.slow
def test_no_landmark_is_a_training_row(smooth):
    columns, term = twisted(1_500), smooth.predictor.joint
    points = sum(own.axis.basis(columns[own.column]) @ own.values for own in term.placements)
    assert len(term.landmarks) <= 500
    assert cdist(term.landmarks, points).min() > 1e-3


@pytest.mark.slow
def test_blocks_and_units_change_little(smooth):
    columns, (x, _) = twisted(1_500), draw(200, seed=1)
    blocked = train(in_blocks(columns, 400), spec_of("linear", **JOINT))
    np.testing.assert_allclose(scores(blocked, x), scores(smooth, x), atol=1e-3)
    huge = fitted(columns | {"y": columns["y"] * 1e100}, "linear", **JOINT)
    assert rmse(scores(huge, x) / 1e100, twist(x) + x[:, 3]) < 0.2 * twist(x).std()


@pytest.mark.slow
def test_sharp_thresholds_become_rules():
    def made(rows, seed):
        x, random = draw(rows, seed=seed)
        plan = random.choice(["basic", "plus", "pro"], rows)
        x[random.random(rows) < 0.3, 1] = np.nan
        truth = 3.0 * ((x[:, 0] > 0.2) & np.isnan(x[:, 1]) & (x[:, 2] < 0.1) & (plan == "pro"))
        return x, plan.tolist(), truth, random.normal(0, 0.1, rows)

    x, plan, truth, noise = made(3_000, 0)
    model = fitted(named(x, plan=plan, y=truth + noise), "linear", **JOINT)
    additive = fitted(named(x, plan=plan, y=truth + noise), "linear", **AUTO)
    rules = model.predictor.joint.rules
    assert not {own.value for rule in rules for own in rule.conditions} & set(x.ravel())
    assert min(rule.share for rule in rules) * 3_000 > 4.9
    x, plan, truth, _ = made(3_000, 1)
    errors = [rmse(scores(own, x, plan=plan), truth) for own in (model, additive)]
    assert errors[0] < 0.5 * errors[1]
    (joint,) = (own.joint for own in effects_of(model).effects if own.joint)
    assert {"x2 is blank", "plan is pro"} <= set(joint.strongest_rules[0].when)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "rows", "width"),
    [("linear", 200, 6), ("logistic", 200, 6), ("logistic", 3_000, 6), ("linear", 200, 500)],
)
def test_noise_gets_none(algorithm, rows, width):
    x, random = draw(rows, width)
    y = random.normal(size=rows) if algorithm == "linear" else random.integers(2, size=rows)
    model = fitted(named(x, y=y), algorithm, **JOINT)
    assert model.predictor.joint is None
    assert "No joint term" in model.smoothing.choices[-1]


@pytest.mark.slow
def test_three_columns_are_found_among_sixty():
    x, random = draw(2_400, 60)
    truth = twist(x) + x[:, :3].sum(axis=1)
    model = fitted(
        named(x[:1_500], y=truth[:1_500] + random.normal(0, 0.2, 1_500)), "linear", **JOINT
    )
    assert rmse(scores(model, x[1_500:]), truth[1_500:]) < 0.4 * twist(x).std()


@pytest.mark.slow
def test_curves_and_a_pair_get_none():
    x, random = draw(3_000)
    y = np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] + random.normal(0, 0.2, 3_000)
    assert fitted(named(x, y=y), "linear", **JOINT).predictor.joint is None


@pytest.mark.slow
def test_a_monotone_column_stays_so():
    x, random = draw(1_500)
    y = twist(x) * (1 + x[:, 3]) + x[:, 3] + random.normal(0, 0.2, 1_500)
    model = fitted(named(x, y=y), "linear", columns={"x4": {"monotone": "increasing"}}, **JOINT)
    assert model.predictor.joint
    along = [scores(model, x[:200] * [1, 1, 1, 0] + [0, 0, 0, at]) for at in np.linspace(-1, 1, 9)]
    assert np.diff(along, axis=0).min() > -1e-9


@pytest.mark.slow
def test_counts_with_exposure_and_weights():
    x, random = draw(3_000, 3)
    years, is_true = random.uniform(1, 20, 3_000), np.arange(3_000) % 3 > 0
    y = random.poisson(years * np.exp(np.where(is_true, 1, -1) * twist(x) / 2))
    columns = named(x, y=y, years=years, w=np.where(is_true, 1, 1e-4))
    model = fitted(columns, "poisson", exposure="years", weight="w", **JOINT)
    assert "years" not in model.predictor.joint.columns
    x, _ = draw(1_000, 3, seed=1)
    assert rmse(scores(model, x, years=np.ones(1_000)), twist(x) / 2) < 0.3 * twist(x).std() / 2


@pytest.mark.slow
def test_twenty_six_classes():
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(26, 3, 6)), np.arange(3_000) % 26
    x = centres[y, random.integers(3, size=3_000)] + random.normal(0, 0.3, (3_000, 6))
    model = fitted(named(x[:2_000], y=y[:2_000]), "logistic", **JOINT)
    additive = model.predictor.model_copy(update={"joint": None})
    losses = [
        -np.log(own.scorer().probability(Table.from_columns(named(x)))[range(3_000), y][2_000:])
        for own in (model, model.model_copy(update={"predictor": additive}))
    ]
    assert losses[0].mean() < 0.8 * losses[1].mean()


@pytest.mark.slow
@pytest.mark.parametrize("split", ["group", "time"])
def test_what_holds_only_within_a_group_or_a_period_gets_none(split):
    """Each run of ten rows has its own place and its own level."""
    x, random = draw(150, 6)
    y = np.repeat(random.normal(size=150), 10) + random.normal(0, 0.3, 1_500)
    x = np.repeat(x, 10, axis=0) + random.normal(0, 0.1, (1_500, 6))
    columns = named(x, y=y, run=np.arange(1_500) // 10)
    at_random = fitted(columns, "linear", exclude=["run"], **JOINT)
    apart = fitted(columns, "linear", **JOINT | {"validation": UNTESTED | {split: "run"}})
    assert at_random.predictor.joint
    assert apart.predictor.joint is None


@pytest.mark.slow
def test_what_lasts_is_kept_by_time_but_never_reads_the_time():
    by_time = JOINT | {"validation": UNTESTED | {"time": "day"}}
    model = fitted(twisted(1_500, day=np.arange(1_500)), "linear", **by_time)
    assert set(model.predictor.joint.columns) <= {"x1", "x2", "x3", "x4"}
