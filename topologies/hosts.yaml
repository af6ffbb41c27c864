# yaml-language-server: $schema=topology.schema.json
#
# Host metrics from Telegraf's Kafka output, on a cluster with TLS and a login. hosts.py prints some to try it on:
#
#   python topologies/hosts.py > hosts.txt
#   stream-ad replay hosts.txt --topology topologies/hosts.yaml
#   stream-ad run topologies/hosts.yaml --kafka-config topologies/hosts.properties
#
# docs/reference/formats.md describes the format, and docs/guides/metrics.md what is looked for.

app: hosts
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9093}

pipelines:
  hosts:
    topic: telegraf
    format: telegraf # JSON or line protocol; it implies `kind: metrics`, with a series for each name and tags

    # Everything below is optional.
    filter:
      name: [cpu, mem, net]
      tags.interface: {not: lo}
    alerts:
      false_alarms: 1/week # for all hosts together
      labels:
        team: platform
        host: {field: tags.host}
