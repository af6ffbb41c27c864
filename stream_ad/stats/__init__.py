"""Statistics that know nothing of kinds or alerts: calibration, scaling, windows, drift and the calendar."""
