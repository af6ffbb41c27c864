"""The work on one partition. Start with lane.py."""
