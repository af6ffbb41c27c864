"""Real programs that write to Kafka. `__main__.py` takes each from `init` to an alert."""
