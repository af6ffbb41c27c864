# yaml-language-server: $schema=topology.schema.json
#
# Card fraud, from features of each card's and each device's recent past. cards.py prints a month to try it on:
#
#   python topologies/cards.py > cards.jsonl
#   stream-ad replay cards.jsonl --topology topologies/cards.yaml --pipeline cards
#   stream-ad replay cards.jsonl --topology topologies/cards.yaml --pipeline devices
#
# docs/guides/records.md describes the features.

app: fraud
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  cards:
    topic: cards
    key: card_id
    time: at
    features:
      uses: {count: true, over: 1m} # card testing: many payments in a burst,
      merchants: {distinct: merchant_id, over: 1h} # at many merchants
      kmh: {speed: [lat, lon]} # impossible travel
      times_usual: {ratio_to_usual: amount}
    fields: [uses, merchants, kmh, times_usual]
    alerts:
      direction: up
      annotations: {payment: {field: payment_id}}

  devices: # one device on many cards: that takes another key, and so another pipeline
    topic: cards
    filter: {device_id: {exists: true}} # a payment in a shop has no device
    key: device_id
    time: at
    features:
      cards: {distinct: card_id, over: 1h}
    fields: [cards]
    alerts:
      direction: up
      annotations: {payment: {field: payment_id}}
