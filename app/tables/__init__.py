"""Files and JSON to typed columns."""
