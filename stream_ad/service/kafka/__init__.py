"""Talking to Kafka: the group, topics, and acknowledged writes."""
