"""Ways to minimise an objective."""
