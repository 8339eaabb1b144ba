"""Labelled texts from CSV files with the columns `text`, `label` and `split`."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.processes import ROOT

FOLDER = ROOT.parent / "shared" / "reference" / "text"
NAMES = ["banking77", "clinc150", "nusax_indonesian"]
OUT_OF_SCOPE = "oos"


@dataclass(frozen=True)
class Texts:
    texts: list[str]
    labels: list[str]

    def as_csv(self):
        file = io.StringIO()
        rows = zip(self.texts, self.labels, strict=True)
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("text", "label"), *rows])
        return file.getvalue()

    def accuracy(self, predictions):
        return 100 * np.mean(np.array(predictions, dtype=str) == self.labels)

    def resampled(self, count):
        """This many new rows, each half of one text and half of another with the same label."""
        random, labels = np.random.default_rng(0), np.array(self.labels)
        rows_by_label = {label: np.flatnonzero(labels == label) for label in set(self.labels)}
        chosen = random.choice(labels, count).tolist()
        texts = []
        for label in chosen:
            first, second = (
                self.texts[at].split() for at in random.choice(rows_by_label[label], 2)
            )
            texts.append(" ".join(first[: len(first) // 2] + second[len(second) // 2 :]))
        return Texts(texts, chosen)


@dataclass(frozen=True)
class Task:
    name: str
    train: Texts
    test: Texts


def load(name):
    """`name` is one of NAMES, or the path of a file."""
    path = FOLDER / f"{name}.csv" if name in NAMES else Path(name)
    with path.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["label"] != OUT_OF_SCOPE]

    def split(wanted):
        chosen = [row for row in rows if row["split"] == wanted]
        return Texts([row["text"] for row in chosen], [row["label"] for row in chosen])

    return Task(path.stem, split("train"), split("test"))
