"""Runs benchmarks one after another, at full size. For flags, run one as `benchmarks.NAME`."""

import argparse
import subprocess
import sys

NAMES = [
    "serving",
    "training",
    "ingest",
    "client",
    "calls",
    "accuracy",
    "accuracy.dated",
    "accuracy.quantiles",
    "accuracy.scale",
    "selection",
    "text",
    "large_upload",
    "bulk_scoring",
    "drift",
    "logged",
    "imported",
    "scaling",
    "faults",
    "fuzz",
    "cost",
    "overload",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {', '.join(NAMES)}")
    failed = []
    for name in parser.parse_args().names:
        print(f"\n# {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
