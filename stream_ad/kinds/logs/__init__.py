"""`kind: logs`. Start at `scorer.py`, which follows a line from its text to its p-value."""
