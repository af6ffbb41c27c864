# Pictures from a camera over a production line. It needs the `neural` extra. plates.py makes some to try it on:
#
#   python topologies/plates.py plates
#   stream-ad replay plates --topology topologies/plates.yaml
#
# docs/images.md describes the other settings, and training on pictures that are known to be good.

app: factory
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  plates:
    topic: plates # each message is a picture's file, or JSON such as {"image": "BASE64"}
    kind: images

    # Everything below is optional.
    images:
      size: 896 # a larger picture is shrunk to this; raise it for finer defects, or lower it for speed
      # crop: [400, 0, 3400, 3000] # left, top, right and bottom
      # folder: /mnt/cameras # lets a message be {"path": "line-1/0001.jpg"}
    detectors:
      - embedding:
          # A name on the Hugging Face hub, or a folder.
          encoder: ${ENCODER:-facebook/dinov2-small}
    alerts:
      false_alarms: 1/200 # of good plates; a few hundred pictures support no stricter budget
      labels: {team: quality}
