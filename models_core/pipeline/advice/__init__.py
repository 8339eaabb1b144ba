"""The warnings that a trained model carries."""
