"""Statistics that know nothing of kinds or alerts: calibration, scaling, drift and the calendar."""
