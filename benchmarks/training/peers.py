"""The peers, each at the loosest tolerance that still reaches the objective."""

import time
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.training.problems import L2

SAME_OBJECTIVE = 1e-8
TOLERANCES = [10.0 ** (-half / 2) for half in range(7, 21)]
# With the most iterations: by then, sag and saga have taken longer than the others need in all.
# liblinear penalises the intercept, which is another objective.
SKLEARN_SOLVERS = {"lbfgs": 1000, "newton-cg": 100, "newton-cholesky": 100, "sag": 8, "saga": 8}
# scikit-learn's solvers are screened on a sample, where glum's fixed costs would mislead. The
# search for a tolerance ends once a run takes this factor longer than the best so far.
SCREENING_ROWS = 20_000
SCREENING_FACTOR = 2
FINALISTS = 2


def least_squares(problem):
    model = LinearRegression().fit(problem.X, problem.y)
    return model.intercept_, model.coef_


def scikit_learn(problem, solver, tolerance):
    scaler = StandardScaler().fit(problem.X)
    model = LogisticRegression(
        C=1 / L2, solver=solver, tol=tolerance, max_iter=SKLEARN_SOLVERS[solver]
    )
    model.fit(scaler.transform(problem.X), problem.y)
    coefficients = model.coef_ / scaler.scale_
    return model.intercept_ - coefficients @ scaler.mean_, coefficients


def glum(problem, X, solver, tolerance):
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=L2 / len(problem.y),
        l1_ratio=0,
        solver=solver,
        gradient_tol=tolerance,
        scale_predictors=not problem.is_categorical,
        drop_first=True,
        max_iter=1000,
    ).fit(X, problem.y)
    return model.intercept_, model.coef_


def glum_poisson(problem, X, solver, tolerance):
    model = GeneralizedLinearRegressor(
        family="poisson", alpha=0, solver=solver, gradient_tol=tolerance, max_iter=1000
    ).fit(X, problem.y)
    return model.intercept_, model.coef_


def glum_defaults(problem):
    """The call that a user of glum would write."""
    model = GeneralizedLinearRegressor(family="poisson", alpha=0)
    return {"glum's defaults": partial(model.fit, np.asfortranarray(problem.X), problem.y)}


def candidates(problem):
    """By name, functions of the tolerance. Each peer gets the data in the layout that it likes."""
    if problem.algorithm == "poisson":
        X = np.asfortranarray(problem.X)
        return {f"glum {s}": partial(glum_poisson, problem, X, s) for s in ("irls-ls", "lbfgs")}
    found = {}
    if problem.classes == 2:
        X = np.asfortranarray(problem.X)
        X = pd.DataFrame(X).rename(columns=str).astype("category") if problem.is_categorical else X
        found |= {f"glum {s}": partial(glum, problem, X, s) for s in ("irls-ls", "lbfgs")}
    if not problem.is_categorical:
        found |= {f"scikit-learn {s}": partial(scikit_learn, problem, s) for s in SKLEARN_SOLVERS}
    return found


def finalists(problem, best):
    """By name, the fastest peers, ready to run."""
    if problem.algorithm == "linear":
        return {"scikit-learn LinearRegression": partial(least_squares, problem)}
    sample = problem.every(max(len(problem.y) // SCREENING_ROWS, 1))
    screened = {name: TOLERANCES for name in candidates(sample) if name.startswith("scikit")}
    trials = _race(sample, minimum(sample), screened)
    ladders = {name: TOLERANCES[2:] for name in candidates(sample) if name.startswith("glum")}
    for name in sorted(trials, key=trials.get)[:FINALISTS]:
        ladders[name] = [tolerance for tolerance in TOLERANCES if tolerance < 4 * trials[name][1]]
    peers = candidates(problem)
    return {
        f"{name}, tol {tolerance:.0e}": partial(peers[name], tolerance)
        for name, (_, tolerance) in _race(problem, best, ladders).items()
    }


def _race(problem, best, tolerances):
    """The seconds and the tolerance of each named peer that comes near the fastest."""
    peers, trials, limit = candidates(problem), {}, np.inf
    for name, ladder in tolerances.items():
        if trial := _tune(problem, best, peers[name], ladder, limit):
            trials[name], limit = trial, min(limit, SCREENING_FACTOR * trial[0])
    return {name: trial for name, trial in trials.items() if trial[0] <= limit}


def minimum(problem):
    """Were this not the minimum, a peer would undercut it, which `reaches` refuses."""
    return problem.cost(
        *problem.train(**({} if problem.algorithm == "linear" else {"tolerance": 1e-9}))
    )


def reaches(problem, best, answer):
    excess = problem.cost(*answer) / best - 1
    if excess < -SAME_OBJECTIVE / 100:
        raise SystemExit(f"linserve missed the minimum by {-excess:.1e}.")
    return excess <= SAME_OBJECTIVE


def _tune(problem, best, peer, tolerances, patience):
    """The seconds and the tolerance of the first run that reaches the objective in time."""
    for tolerance in tolerances:
        start = time.perf_counter()
        answer = peer(tolerance)
        seconds = time.perf_counter() - start
        if reaches(problem, best, answer):
            return seconds, tolerance
        if seconds > patience:
            break
    return None
