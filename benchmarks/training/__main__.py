"""Training speed and memory, beside scikit-learn and glum.

python -m benchmarks.training [--scale 1] [--rounds 3] [--parts independent wide ...]
"""

import argparse
import time
import warnings
from functools import partial

from sklearn.linear_model import Perceptron

from benchmarks.measure import hardware, interleaved, print_table, seconds
from benchmarks.training import peers, service, width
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
PARTS = [*PROBLEMS, "perceptron", "width", "service"]
PASSES = 5
# After a peer, the threads of BLAS and OpenMP spin for a while, and would slow whoever is next.
SETTLING_SECONDS = 0.15


def settled_seconds(work):
    time.sleep(SETTLING_SECONDS)
    return seconds(work)


def compare(name, problem, ours, theirs, rounds):
    works = {name: partial(settled_seconds, work) for name, work in (ours | theirs).items()}
    times = interleaved(works, rounds)
    peer = min(theirs, key=times.get)
    figures = [f"{times[way]:.3f} ({times[peer] / times[way]:.1f}×)" for way in ours]
    return [name, "{:,} × {}".format(*problem.X.shape), *figures, peer, f"{times[peer]:.3f}"]


def solver_row(name, problem, rounds):
    ours, best = {"fit": problem.fit, "train": problem.train}, peers.minimum(problem)
    if not all(peers.reaches(problem, best, work()) for work in ours.values()):
        raise SystemExit(f"linserve's defaults missed the objective on {name}.")
    return compare(name, problem, ours, peers.finalists(problem, best), rounds)


def perceptron_rows(rows, rounds):
    """Our time includes standardising and averaging. The peer is spared both."""
    problem = numeric("perceptron", rows, 50)
    problem.fit(max_iterations=1)
    for shuffle in (True, False):
        options = {"max_iterations": PASSES, "shuffle": shuffle}
        ours = {"fit": partial(problem.fit, **options), "train": partial(problem.train, **options)}
        peer = Perceptron(max_iter=PASSES, tol=None, shuffle=shuffle)
        theirs = {"scikit-learn Perceptron": partial(peer.fit, problem.X, problem.y)}
        name = f"perceptron, {PASSES} passes, {'shuffled' if shuffle else 'in order'}"
        yield compare(name, problem, ours, theirs, rounds)


def speed_rows(parts, scale, rounds):
    for name, (rows, make) in PROBLEMS.items():
        if name in parts:
            yield solver_row(name, make(int(rows * scale)), rounds)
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
    if set(flags.parts) - {"width", "service"}:
        header = ["Problem", "Size", "fit(), s", "train(), s", "Fastest peer", "Peer, s"]
        print_table(header, list(speed_rows(flags.parts, flags.scale, flags.rounds)))
    if "width" in flags.parts:
        width.measure(flags.scale)
    if "service" in flags.parts:
        service.measure(int(500_000 * flags.scale), flags.rounds)


if __name__ == "__main__":
    main()
