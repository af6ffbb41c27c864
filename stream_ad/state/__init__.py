"""Per-key arrays and the snapshot format."""
