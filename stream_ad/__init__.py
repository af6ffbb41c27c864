"""Streaming anomaly detection on Kafka."""
