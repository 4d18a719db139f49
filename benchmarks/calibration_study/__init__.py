"""The scenarios of calibration.py, their simulated data, and the evaluation of intervals."""
