"""The one scoring engine, against SciPy's interpolation and the definition of a Shapley value."""

import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from app.serving.model import ServedModel
from app.serving.pipeline import Scoring, ScoringOptions, TooHeavyForTheLoop
from app.settings import Settings
from app.tables.scoring_input.rows import from_rows
from models_core import Spec, Table, train
from models_core.columns.axis import Axis
from models_core.links import LINKS
from models_core.scoring import reading
from models_core.scoring.lowering import TermTable, lower
from models_core.scoring.scorer import load_kernel
from tests.additive.data import labelled, records, shop
from tests.scoring.models import REQUESTS, customers, trained
from tests.support.server import body


@pytest.fixture(scope="module")
def model():
    spec = Spec.model_validate(
        {"algorithm": "logistic", "target": "y", "transform": {"auto": True}}
    )
    found = train(Table.from_columns(labelled(*shop(1200), "three")), spec)
    assert found.predictor.pairs
    return found


def scoring_of(model, on_loop=True, **options):
    served = ServedModel("m", model.predictor)
    return Scoring(served, ScoringOptions(**options), True, Settings(), on_loop)


def odd_rows():
    rows = records(shop(60, seed=3)[0])
    changes = [{"town": "Nowhere"}, {"town": None}, {"price": None}, {"day": None}]
    changes += [{"price": 1e9, "heat": -1e9}, {"day": "1990-02-28"}, {"price": " 12.5 "}]
    return [row | change for row, change in zip(rows, changes, strict=False)] + rows


def test_scores_are_the_terms_times_the_coefficients_plus_the_pairs(model):
    predictor = model.predictor
    table = from_rows(odd_rows(), predictor).table
    columns = {column.name: column for column in predictor.inputs}
    values = {name: column.values(table) for name, column in columns.items()}
    design = np.hstack([column.encode(values[name]).to_dense() for name, column in columns.items()])
    terms = design[:, [at for (at,) in predictor.terms]]
    expected = terms @ np.transpose(predictor.coefficients) + predictor.intercepts
    for pair in predictor.pairs:
        first, second = (
            axis.basis(columns[name].variable(values[name], axis.part))
            for name, axis in zip(pair.columns, pair.axes, strict=True)
        )
        expected += np.einsum("ri,rj,sij->rs", first, second, pair.values)
    scorer = model.scorer()
    assert scorer.scores(table) == pytest.approx(expected, abs=1e-10)
    assert scorer.scores_of(scorer.encoder.encode(table)) == pytest.approx(expected, abs=1e-10)


def test_every_shape_of_rows_gets_the_same_digits_and_warnings(model):
    rows, scoring = odd_rows(), scoring_of(model, explain=True, interval=0.8)
    names = model.predictor.array_columns

    def outcome(scored):
        arrays = (scored.probabilities, scored.sets, *scored.explanation)
        return [array.tolist() for array in arrays], scored.warnings

    expected = outcome(scoring.score(from_rows(rows, model.predictor)))
    codes = [warning.code for warning in expected[1]]
    assert codes == ["missing_values", "out_of_range", "unseen_category"]
    sparse = [{key.upper(): cell for key, cell in row.items() if cell is not None} for row in rows]
    backwards = [[row[name] for name in names[::-1]] for row in rows]
    assert outcome(scoring.of_rows(rows)) == outcome(scoring.of_rows(sparse)) == expected
    assert outcome(scoring.of_rows([row[::-1] for row in backwards])) == expected
    assert outcome(scoring.of_frame(names[::-1], backwards)) == expected
    assert outcome(scoring.of_columns({n: [row[n] for row in rows] for n in names})) == expected
    alone = [scoring.of_rows([row]).probabilities[0].tolist() for row in rows]
    assert alone == expected[0][0]


def test_a_table_over_three_axes_is_interpolated_and_shared_out():
    random = np.random.default_rng(0)
    columns = dict(zip("abcy", random.uniform(0, 1, (4, 40)), strict=True))
    scorer = train(Table.from_columns(columns), Spec(algorithm="linear", target="y")).scorer()
    knots = [[0, 0.3, 1], [0, 1], [0, 0.2, 0.7, 1]]
    axes = [Axis(knots=own, shares=random.dirichlet([1] * len(own)).tolist()) for own in knots]
    cells = random.normal(size=(3, 2, 4, 1))
    table = TermTable.of(list(enumerate(axes)), cells)
    lowered = lower(scorer.variables, np.zeros(1), scorer.weights, [table])
    rows = random.uniform(0, 1, (5, 3))
    scores, contributions = np.zeros((5, 1)), np.zeros((5, 1, 3))
    lowered = lowered._replace(slopes=0)
    assert load_kernel().add_scores(rows, rows[:, :0], scores, contributions, *lowered)
    assert scores == pytest.approx(RegularGridInterpolator(knots, cells)(rows))

    def value(moved):
        bases = [
            axis.basis(rows[:, at]) if at in moved else np.tile(axis.shares, (5, 1))
            for at, axis in enumerate(axes)
        ]
        return np.einsum("ri,rj,rk,ijk->r", *bases, cells[..., 0])

    expected = np.zeros((5, 3))
    for order in permutations(range(3)):
        for step, side in enumerate(order):
            expected[:, side] += (value(order[: step + 1]) - value(order[:step])) / 6
    assert contributions[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("link", "width"),
    [("identity", 1), ("log", 1), ("logistic", 1), ("logistic", 4), ("softmax", 4)],
)
def test_the_compiled_links_are_numpys(link, width):
    scores = np.random.default_rng(0).normal(size=(200, width)) * np.logspace(-3, 2, 200)[:, None]
    expected = LINKS[link].inverse(scores)
    out, chosen = np.empty(expected.shape), np.empty(200, np.intp)
    plain = np.tile([1.0, 0.0], (width, 1))
    assert load_kernel().apply_link(scores, LINKS[link].code, plain, 0.5, out, chosen)
    assert out == pytest.approx(expected, rel=1e-12, abs=0)


def test_remembered_cells_stay_within_their_bound(model, monkeypatch):
    monkeypatch.setattr(reading, "MOST_REMEMBERED", 50)
    scoring, (row,) = scoring_of(model), odd_rows()[-1:]
    rows = [row | {"town": f"town {n}" + "s" * 100 * (n % 2)} for n in range(500)]
    expected = scoring.of_rows([row]).probabilities.tolist()
    assert scoring.of_rows(rows).warnings[0].code == "unseen_category"
    keys = [key for memo in scoring.model.reader(None)._label_memos for key in memo]
    assert 0 < len(keys) <= 50
    assert max(map(len, keys)) <= reading.LONGEST_REMEMBERED
    assert scoring.of_rows([row]).probabilities.tolist() == expected


def test_true_and_one_are_not_remembered_as_each_other():
    columns = {"x": ["true", "1"] * 10, "y": [5, 7] * 10}
    model = train(Table.from_columns(columns), Spec(algorithm="linear", target="y"))
    scoring = Scoring(ServedModel("m", model.predictor), ScoringOptions(), False, Settings(), True)
    found = scoring.of_rows([[True], [1], [1.0], [True], ["1"]]).predictions
    assert found == pytest.approx([5, 7, 7, 5, 7])


def test_many_cells_that_were_never_seen_leave_the_loop(model):
    (row,) = odd_rows()[-1:]
    rows = [row | {"town": f"new {n}"} for n in range(6_000)]
    with pytest.raises(TooHeavyForTheLoop):
        scoring_of(model).of_rows(rows)
    assert len(scoring_of(model, on_loop=False).of_rows(rows).predictions) == 6_000


def test_reasons_do_not_depend_on_which_class_comes_first(server):
    def reasons(names):
        rows = [row | {"tier": names[row["tier"]]} for row in customers()]
        request = REQUESTS["three_classes"] | {"rows": rows, "validation": {"test_fraction": 0}}
        (found,) = server.predict(server.train(**request), rows[:1], explain=True)["explanations"]
        assert found["measured_against"] == "mean_of_classes"
        parts = {names.index(own["class"]): own for own in [found, *found["other_classes"]]}
        return np.array(
            [[parts[n]["score"], *parts[n]["contributions"].values()] for n in range(3)]
        )

    expected = reasons("abc")
    assert np.abs(expected).min() > 0
    assert reasons("cab") == pytest.approx(expected, abs=1e-5)


def test_a_query_means_the_same_once_the_fast_path_knows_it(server):
    model, rows = trained(server, "binary")["id"], {"rows": customers(3)}
    path = f"/models/{model}/predict?keep=tier&keep=value&threshold=0.01"
    first, again = (body(server.client.post(path, json=rows)) for _ in range(2))
    assert first == again == server.predict(model, **rows, keep=["tier", "value"], threshold=0.01)
    assert [server.client.post(f"{path}&kep=x", json=rows).status_code for _ in "12"] == [422] * 2


def test_a_small_csv_needs_no_helper_and_no_request_compiles(start_server):
    server = start_server()
    model = server.train(**REQUESTS["binary"])
    (api,) = (own for own in server.process.descendants() if "api" in own.cmdline())
    assert any("llvmlite" in own.path for own in api.memory_maps())
    reply = server.client.post(
        f"/models/{model['id']}/probability?explain=true",
        content="Plan,months,spend\npro,,40.5\n",
        headers={"Content-Type": "text/csv"},
    )
    row = {"plan": "pro", "months": None, "spend": 40.5}
    assert body(reply) == server.probability(model, [row], explain=True)
    assert api.children() == []


def test_the_kernel_cannot_compile_again():
    with pytest.raises(TypeError, match="No matching definition"):
        load_kernel().flag_cells(*[np.zeros((1, 1), np.float32)] * 5)


def test_opening_a_model_loads_no_compiler():
    program = "import sys, models_core.model; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
