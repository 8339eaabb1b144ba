"""The steps of a training, from blocks of rows to a model. `train.py` runs them."""
