"""A model as SQL or ONNX, with its preprocessing, to score where there is no linserve."""
