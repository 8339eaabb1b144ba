"""A scoring request, as the table that its model reads."""
