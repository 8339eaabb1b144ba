"""Accuracy, training time, scoring time and size of models of text, beside scikit-learn."""

import argparse
import statistics
import tempfile

from benchmarks.measure import MB, hardware, print_table
from benchmarks.text import ours, peer, tasks
from tests.jobs.harness import events
from tests.support.processes import wait_until
from tests.support.server import Server

WARM_UP_ROWS = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=tasks.NAMES,
        help=f"of {', '.join(tasks.NAMES)}, or CSV files with the columns text, label and split",
    )
    parser.add_argument("--no-peer", action="store_true", help="skip scikit-learn's slow fits")
    parser.add_argument(
        "--growth-rows",
        type=int,
        default=10_000,
        help="compare this many rows of the first task with ten times as many; 0 to skip",
    )
    arguments = parser.parse_args()
    loaded = [tasks.load(name) for name in arguments.names]
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        wait_until(lambda: events(server.process, "fitter_warm"))
        # The first job with text compiles its loops, once for each installation.
        ours.train(server, loaded[0].train.resampled(WARM_UP_ROWS))
        figures = {task.name: ours.measure(server, task) for task in loaded}
        _print_ours(figures)
        if arguments.growth_rows:
            _print_growth(server, loaded[0], arguments.growth_rows)
    if not arguments.no_peer:
        _print_comparison(figures, {task.name: peer.measure(task) for task in loaded})


def _print_ours(figures):
    print_table(
        [
            "linserve",
            "Accuracy",
            "Terms",
            "CPU s",
            "One text, ms",
            "With http.client",
            "Export, MB",
            "Peak, MB",
        ],
        [
            [
                name,
                f"{own.accuracy:.1f}",
                f"{own.training.model['texts'][0]['terms']:,}",
                f"{own.training.cpu_seconds:.1f}",
                f"{1000 * own.seconds_for_one_text:.2f}",
                f"{1000 * own.seconds_with_http_client:.2f}",
                f"{own.export_bytes / MB:.1f}",
                f"{own.training.peak_bytes / MB:.0f}",
            ]
            for name, own in figures.items()
        ],
    )


def _print_growth(server, task, rows):
    trainings = {
        count: ours.train(server, task.train.resampled(count)) for count in (rows, 10 * rows)
    }
    print_table(
        [f"Rows like {task.name}", "CPU s", "Ratio", "Peak, MB"],
        [
            [
                f"{count:,}",
                f"{training.cpu_seconds:.1f}",
                f"{training.cpu_seconds / trainings[rows].cpu_seconds:.1f}×",
                f"{training.peak_bytes / MB:.0f}",
            ]
            for count, training in trainings.items()
        ],
    )


def _print_comparison(figures, peers):
    gains = {name: figures[name].accuracy - other.svc_accuracy for name, other in peers.items()}
    print_table(
        [
            "scikit-learn",
            "LinearSVC's accuracy",
            "linserve's lead",
            "Logistic's accuracy",
            "Its CPU s",
            "Over linserve's",
            "One text in process, ms",
            "Over linserve's by HTTP",
            "With http.client",
        ],
        [
            [
                name,
                f"{other.svc_accuracy:.1f}",
                f"{gains[name]:+.1f}",
                f"{other.logistic_accuracy:.1f}",
                f"{other.logistic_cpu_seconds:.1f}",
                f"{other.logistic_cpu_seconds / figures[name].training.cpu_seconds:.1f}×",
                f"{1000 * other.seconds_for_one_text:.1f}",
                f"{other.seconds_for_one_text / figures[name].seconds_for_one_text:.1f}×",
                f"{other.seconds_for_one_text / figures[name].seconds_with_http_client:.1f}×",
            ]
            for name, other in peers.items()
        ],
    )
    print(f"linserve's mean lead over LinearSVC: {statistics.fmean(gains.values()):+.2f} points")


if __name__ == "__main__":
    main()
