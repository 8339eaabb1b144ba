"""dask-ml's logistic regression on a Parquet file. It runs in an environment of its own."""

import json
import sys
import time

import dask.dataframe as dd
from dask_ml.linear_model import LogisticRegression
from distributed import Client


def main(address, path):
    with Client(address) as client:
        client.run(lambda: LogisticRegression.__name__)  # Imports it on the workers, untimed.
        start = time.perf_counter()
        frame = dd.read_parquet(path, split_row_groups=4)
        terms, target = frame.drop(columns="y"), frame["y"]
        terms, target = client.persist([terms, target])
        arrays = [part.to_dask_array(lengths=True) for part in (terms, target)]
        terms, target = client.persist(arrays)
        # L-BFGS is its fastest solver on this data, and a huge C stands for no penalty.
        model = LogisticRegression(solver="lbfgs", C=1e12).fit(terms, target)
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "coefficients": model.coef_.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
