"""P-values, the false-alarm budget and incidents."""
