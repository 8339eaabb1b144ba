"""How good a model is on some rows."""
