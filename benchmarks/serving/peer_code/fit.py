"""Run in a peer's environment and folder: fits scikit-learn's model to the benchmark's rows."""

import sys

import joblib
import numpy as np
from sklearn.linear_model import LogisticRegression

data = np.load("training.npz")
model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(data["X"], data["y"])
joblib.dump(model, "model.joblib")

if sys.argv[1] == "MLflow":
    import mlflow.sklearn

    mlflow.sklearn.save_model(model, "mlflow-model", pip_requirements=[])
