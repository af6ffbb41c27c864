# yaml-language-server: $schema=topology.schema.json
#
# Card payments, with one model for each merchant. payments.py prints some to try it on:
#
#   python topologies/payments.py > payments.jsonl
#   stream-ad replay payments.jsonl --topology topologies/payments.yaml
#
# docs/tutorials/payments.md runs these payments on Kafka.

app: shop # the consumer group, and the prefix of the state topics
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  payments: # writes to payments.scores, payments.alerts and payments.dead-letters
    topic: payments
    kind: records

    # Everything below is optional.
    key: merchant.id # an amount is judged against this merchant's own history
    time: created_at # by default, Kafka's time stamp
    ignore: [payment_id]
    types: {merchant.mcc: category} # a code that only looks like a number
    redact: [card.issuer] # scored, but never quoted in an alert
    alerts:
      false_alarms: 1/day # for the whole pipeline, however many merchants there are
      labels:
        team: payments
        country: {field: merchant.country}
