"""Fails where a request's CPU time or memory is far out of proportion to its unpacked size."""

import argparse
import sys
import tempfile

from benchmarks.cost.fuzzer import fuzz
from benchmarks.measure import print_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1200)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of cases to run again")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=int, default=1_000_000, help="about the bytes of a request")
    arguments = parser.parse_args()
    cases = arguments.only or range(arguments.cases)
    with tempfile.TemporaryDirectory() as folder:
        fuzzer = fuzz(folder, cases, arguments.seed, arguments.size)
    print_table(["Status", "Replies"], sorted(fuzzer.statuses.items()))
    print(f"{len(cases):,} cases, {len(fuzzer.findings)} findings.")
    return bool(fuzzer.findings)


if __name__ == "__main__":
    sys.exit(main())
