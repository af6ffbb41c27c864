"""`kind: images`."""
