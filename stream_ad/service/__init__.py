"""The worker: Faust agents on Kafka."""
