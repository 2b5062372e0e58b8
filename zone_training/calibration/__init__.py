"""Fitting the simulated plate and its sensors to calibration hits."""
