"""From a predictor and rows to answers. `scorer.py` is the way in, and `kernel.py` the sums."""
