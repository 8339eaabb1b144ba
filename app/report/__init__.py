"""A model's report: one HTML page that needs no other file."""
