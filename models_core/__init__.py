"""Linear models as a library."""
