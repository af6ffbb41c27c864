# yaml-language-server: $schema=topology.schema.json
#
# Support tickets, scored by what they say. It needs the `neural` extra. tickets.py prints some to try it on:
#
#   python topologies/tickets.py > tickets.jsonl
#   stream-ad replay tickets.jsonl --topology topologies/tickets.yaml
#
# docs/guides/text.md describes the other methods.

app: support
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  tickets:
    topic: tickets
    kind: text

    # Everything below is optional.
    fields: [body] # the text; a usual name such as this one is found by itself
    time: created_at
    redact: [customer] # add `body` to keep the tickets' words out of alerts too
    detectors:
      - embedding:
          # A name on the Hugging Face hub, or a folder.
          encoder: ${ENCODER:-sentence-transformers/all-MiniLM-L6-v2}
    alerts:
      false_alarms: 1/day
      labels:
        team: support
        channel: {field: channel}
