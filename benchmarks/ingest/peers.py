"""What a user would run in place of the service. Each has its imports done before it is timed."""

import polars as pl
import pyarrow.csv
from glum import GeneralizedLinearRegressor

from benchmarks.ingest.table import LEVELS, TARGET

GLUM_SOLVERS = ("irls-ls", "lbfgs")


def arrow(path):
    return pyarrow.csv.read_csv(path)


def polars_with_glum(path, solver):
    """One fit to all the rows at glum's own tolerance, with no metrics or standard errors."""
    frame = pl.read_csv(path, schema_overrides=dict.fromkeys(LEVELS, pl.Categorical))
    model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True, solver=solver)
    # glum cannot take the categories of Polars 2 as they are.
    return model.fit(frame.drop(TARGET).to_pandas(), frame[TARGET].to_numpy())
