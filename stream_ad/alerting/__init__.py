"""From p-values to alerts. decisions.py says which events are anomalies, and manager.py what fires."""
