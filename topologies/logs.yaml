# Application logs, with one model for each service. logs.py prints some to try it on:
#
#   python topologies/logs.py > logs.jsonl
#   stream-ad replay logs.jsonl --topology topologies/logs.yaml
#
# docs/logs.md says what is looked for.

app: logs
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  services:
    topic: logs
    kind: logs # raw lines or JSON; the text, time and level are found by their usual names

    # Everything below is optional.
    key: service # a message is judged against what this service usually logs
    detectors:
      - templates: {page_from: warn} # new and rare lines below this level are scored, but page no one
    alerts:
      false_alarms: 1/day
      labels:
        service: {field: service}
