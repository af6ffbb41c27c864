"""`kind: text`, and the networks that also serve `kind: logs`."""
