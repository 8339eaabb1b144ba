"""Learns a predictor from one part of the rows: tuning, selection, the fit and calibration."""
