import joblib
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
model = joblib.load("model.joblib")


class Request(BaseModel):
    rows: list[list[float]]


class Reply(BaseModel):
    predictions: list[int]


# Async, which spares it a thread hop.
@app.post("/predict")
async def predict(request: Request) -> Reply:
    return Reply(predictions=model.predict(np.array(request.rows)).tolist())
