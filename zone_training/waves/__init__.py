"""Guided waves in plates. Lengths are in mm and times in µs here, so frequencies are in MHz."""
