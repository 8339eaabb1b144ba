"""The speed and memory of the public `train()` and of a server, beside scikit-learn and glum.

python -m benchmarks.training [--scale 1] [--rounds 3] [--parts independent wide ...]
"""

import argparse
import time
import warnings
from functools import partial

from sklearn.linear_model import Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import hardware, interleaved, print_table, seconds
from benchmarks.training import peers, service, sweep
from benchmarks.training.problems import (
    categorical,
    counts,
    numeric,
    sorted_by_label,
    with_rare_flag,
)

PROBLEMS = {
    "independent": (1_000_000, lambda rows: numeric("logistic", rows, 50)),
    "correlated": (1_000_000, lambda rows: numeric("logistic", rows, 50, correlation=0.9)),
    "sorted": (1_000_000, lambda rows: sorted_by_label(numeric("logistic", rows, 50))),
    "rare": (1_000_000, lambda rows: with_rare_flag(numeric("logistic", rows, 50))),
    "wide": (100_000, lambda rows: numeric("logistic", rows, 500)),
    "multinomial": (200_000, lambda rows: numeric("logistic", rows, 50, classes=10)),
    "least-squares": (1_000_000, lambda rows: numeric("linear", rows, 50, classes=0)),
    "poisson": (1_000_000, lambda rows: counts(rows, 50)),
    "categorical": (1_000_000, categorical),
}
PARTS = [*PROBLEMS, "perceptron", "sweep", "service"]
PASSES = 5
# After a peer, the threads of BLAS and OpenMP spin for a while, and would slow whoever is next.
SETTLING_SECONDS = 0.15


def settled_seconds(work):
    time.sleep(SETTLING_SECONDS)
    return seconds(work)


def compare(name, problem, ours, theirs, rounds):
    works = {"ours": ours} | theirs
    times = interleaved({n: partial(settled_seconds, work) for n, work in works.items()}, rounds)
    peer = min(theirs, key=times.get)
    figures = [f"{times[peer]:.3f}", f"{times['ours']:.3f}", f"{times[peer] / times['ours']:.1f}×"]
    return [name, "{:,} × {}".format(*problem.X.shape), peer, *figures]


def solver_rows(name, problem, rounds):
    best = peers.minimum(problem)
    if not peers.reaches(problem, best, problem.train()):
        raise SystemExit(f"linserve's defaults missed the objective on {name}.")
    yield compare(name, problem, problem.train, peers.finalists(problem, best), rounds)
    if problem.algorithm == "poisson":
        yield compare(name, problem, problem.train, peers.glum_defaults(problem), rounds)


def perceptron_rows(rows, rounds):
    """Our time includes standardising, averaging and metrics. The bare peer has none of those."""
    problem = numeric("perceptron", rows, 50)
    problem.train(max_iterations=1)
    for shuffle in (True, False):
        ours = partial(problem.train, max_iterations=PASSES, shuffle=shuffle)
        peer = Perceptron(max_iter=PASSES, tol=None, shuffle=shuffle)
        theirs = {"scikit-learn Perceptron": partial(peer.fit, problem.X, problem.y)}
        name = f"perceptron, {PASSES} passes, {'shuffled' if shuffle else 'in order'}"
        yield compare(name, problem, ours, theirs, rounds)
        if not shuffle:
            scaled = partial(make_pipeline(StandardScaler(), peer).fit, problem.X, problem.y)
            yield compare(name, problem, ours, {"the same after StandardScaler": scaled}, rounds)


def speed_rows(parts, scale, rounds):
    for name, (rows, make) in PROBLEMS.items():
        if name in parts:
            yield from solver_rows(name, make(int(rows * scale)), rounds)
    if "perceptron" in parts:
        yield from perceptron_rows(int(1_000_000 * scale), rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    flags = parser.parse_args()
    # The search for a peer's tolerance runs it at some that it warns about.
    warnings.simplefilter("ignore")
    print(hardware(), end="\n\n")
    # The sweep goes first, as memory that other parts have freed would hide its peaks.
    if "sweep" in flags.parts:
        sweep.measure(flags.scale)
    if set(flags.parts) - {"sweep", "service"}:
        header = ["Problem", "Size", "Fastest peer", "Peer, s", "train(), s", "Ratio"]
        print_table(header, speed_rows(flags.parts, flags.scale, flags.rounds))
    if "service" in flags.parts:
        service.measure(int(500_000 * flags.scale), flags.rounds)


if __name__ == "__main__":
    main()
