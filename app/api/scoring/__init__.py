"""From a scoring request to its reply."""
