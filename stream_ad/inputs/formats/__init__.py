"""What producers write, each turned into documents by one module."""

from typing import Literal

Format = Literal[
    "auto",
    "json",
    "text",
    "csv",
    "avro",
    "protobuf",
    "json-schema",
    "telegraf",
    "influx",
    "prometheus",
    "collectd",
    "debezium",
    "fluent-bit",
    "filebeat",
    "syslog",
    "otel-logs",
    "otel-metrics",
]

REGISTERED = ("avro", "protobuf", "json-schema")  # their messages name a schema in a Schema Registry
