"""Made-up tickets, whose topic shows in a few words among many that say nothing."""

import csv
import io

import numpy as np

from models_core.spec import Spec
from models_core.table import Table
from models_core.training.train import train

FILLER = str.split(
    "please hello today my the order again thanks about with still after before could you we "
    "have this that account week morning team sorry just really"
)
TOPICS = {
    "billing": ["invoice", "refund", "charged", "payment"],
    "delivery": ["parcel", "courier", "shipping", "tracking"],
    "login": ["password", "locked", "username", "reset"],
}
CHINESE_FILLER = ["你好", "请问", "今天", "我的", "已经", "还是", "谢谢", "这个", "为什么", "麻烦"]
CHINESE_TOPICS = {"账单": ["发票", "退款", "扣费"], "物流": ["快递", "包裹", "运输"]}
AS_TEXT = {"text": {"kind": "text"}}
NO_TEST = {"test_fraction": 0}


def tickets(count, seed=0, topics=TOPICS, filler=FILLER, space=" ", noise=0.0):
    """Columns `text` and `topic`. A share `noise` of the rows get a topic at random."""
    random = np.random.default_rng(seed)
    names = list(topics)
    texts, labels = [], []
    for row in range(count):
        topic = names[row % len(names)]
        words = [*random.choice(filler, 6), *random.choice(topics[topic], 2)]
        texts.append(space.join(random.permutation(words)))
        labels.append(str(random.choice(names)) if random.random() < noise else topic)
    return {"text": texts, "topic": labels}


def as_rows(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def spec_of(algorithm="logistic", **fields):
    defaults = {"target": "topic", "columns": AS_TEXT, "validation": NO_TEST}
    return Spec.model_validate({"algorithm": algorithm} | defaults | fields)


def fit(table, algorithm="logistic", **fields):
    return train(Table.from_columns(table), spec_of(algorithm, **fields))


def accuracy(model, table):
    predictions = model.scorer().predict(Table.from_columns(table))
    return np.mean(np.array(predictions) == table["topic"])
