# yaml-language-server: $schema=topology.schema.json
#
# Container logs from Fluent Bit, with one model for each service. Fluent Bit sets no Kafka key, so workers first
# bring each service's lines to one partition. logs.py prints some to try it on:
#
#   python topologies/logs.py > logs.jsonl
#   stream-ad replay logs.jsonl --topology topologies/logs.yaml
#
# docs/guides/logs.md says what is looked for.

app: logs
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  services:
    topic: logs
    format: fluent-bit # it implies `kind: logs`, and the key `_service`: the pod's app label or container

    # Everything below is optional.
    filter:
      kubernetes.namespace_name: {not: kube-system}
    detectors:
      - templates: {page_from: warn} # new and rare lines below this level are scored, but page no one
    alerts:
      false_alarms: 1/day
      labels:
        service: {field: _service}
