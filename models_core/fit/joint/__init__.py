"""The fit of the joint term, to what an additive model leaves unexplained."""
