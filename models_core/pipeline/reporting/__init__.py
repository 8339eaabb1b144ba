"""What a model keeps beside its predictor: the coefficient table, samples and spread."""
