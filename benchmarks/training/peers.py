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
TOLERANCES = [10.0 ** (-half / 2) for half in range(4, 21)]
SKLEARN_SOLVERS = ["lbfgs", "newton-cg", "newton-cholesky", "liblinear", "sag", "saga"]
# All peers are tried on a sample, and those within this factor of the fastest on every row.
SCREENING_ROWS = 20_000
SCREENING_FACTOR = 2.5
FINALISTS = 2


def least_squares(problem):
    model = LinearRegression().fit(problem.X, problem.y)
    return model.intercept_, model.coef_


def scikit_learn(problem, solver, tolerance):
    scaler = StandardScaler().fit(problem.X)
    model = LogisticRegression(C=1 / L2, solver=solver, tol=tolerance, max_iter=1000)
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


def candidates(problem):
    """By name, functions of the tolerance. Each peer gets the data in the layout that it likes."""
    found = {}
    if problem.classes == 2:
        X = np.asfortranarray(problem.X)
        X = pd.DataFrame(X).rename(columns=str).astype("category") if problem.is_categorical else X
        found |= {f"glum {s}": partial(glum, problem, X, s) for s in ("irls-ls", "lbfgs")}
    if not problem.is_categorical:
        solvers = [s for s in SKLEARN_SOLVERS if s != "liblinear" or problem.classes == 2]
        found |= {f"scikit-learn {s}": partial(scikit_learn, problem, s) for s in solvers}
    return found


def finalists(problem):
    """By name, the fastest peers, ready to run."""
    if not problem.classes:
        return {"scikit-learn LinearRegression": partial(least_squares, problem)}
    rows = max(SCREENING_ROWS, 40 * problem.matrix.shape[1])
    sample = problem.every(max(len(problem.y) // rows, 1))
    trials, best, fastest = {}, minimum(sample), np.inf
    for name, peer in candidates(sample).items():
        if trial := _tune(sample, best, peer, TOLERANCES, SCREENING_FACTOR * fastest):
            trials[name], fastest = trial, min(fastest, trial[0])

    chosen, peers, best = {}, candidates(problem), minimum(problem)
    for name in sorted(trials, key=trials.get)[:FINALISTS]:
        near = [tolerance for tolerance in TOLERANCES if tolerance < 4 * trials[name][1]]
        if trial := _tune(problem, best, peers[name], near, np.inf):
            chosen[f"{name}, tol {trial[1]:.0e}"] = partial(peers[name], trial[1])
    return chosen


def minimum(problem):
    """Were this not the minimum, a peer would undercut it, which `reaches` refuses."""
    return problem.cost(*problem.fit(**({"tolerance": 1e-9} if problem.classes else {})))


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
