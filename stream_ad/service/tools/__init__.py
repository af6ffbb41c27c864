"""Short-lived Kafka clients: what the commands other than `run` do with a broker."""
