"""How a worker reaches Kafka."""

from stream_ad.settings import Settings


class KafkaSettings(Settings):
    brokers: str = "localhost:9092"
