"""Declared state, its per-key stores, the snapshot format and its migrations."""
