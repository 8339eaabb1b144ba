"""What the benchmarks share: timing, memory and tables of results."""

import os
import platform
import statistics
import threading
import time
from contextlib import contextmanager, suppress

import psutil

MB = 1e6


def hardware():
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores, {memory:.0f} GiB, {system}"


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(contenders, rounds=3):
    """The median of each contender's figure. They take turns, so that drift touches all alike."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(measure())
    return {name: statistics.median(values) for name, values in figures.items()}


@contextmanager
def peak_memory(processes, interval=0.05):
    """Yields each process ID's highest resident bytes so far, sampled from `processes()`."""
    peaks = {}
    done = threading.Event()

    def sample():
        while not done.wait(interval):
            for process in processes():
                with suppress(psutil.NoSuchProcess):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()


def print_table(header, rows):
    """Prints Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(str(cell) for cell in row), "|", flush=True)
    print()
