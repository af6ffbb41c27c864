# yaml-language-server: $schema=topology.schema.json
#
# Pictures from a camera over a production line. It needs the `neural` extra. plates.py makes some to try it on:
#
#   python topologies/plates.py plates
#   stream-ad replay plates --topology topologies/plates.yaml
#
# That learns as it goes. To judge each plate against 200 that are known to be good, train on those first:
#
#   python topologies/plates.py good --good
#   stream-ad train good --topology topologies/plates.yaml --out models/plates
#   stream-ad produce plates --topic plates
#   PLATES_MODEL=$PWD/models/plates stream-ad run topologies/plates.yaml
#
# docs/guides/images.md says what is looked for.

app: factory
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}

pipelines:
  plates:
    topic: plates # each message is a picture's file, or JSON such as {"image": "BASE64"}
    kind: images

    # Everything below is optional.
    model: ${PLATES_MODEL:-} # frozen, so that a slow decline in quality never becomes normal
    images:
      size: 896 # a larger picture is shrunk to this; raise it for finer defects, or lower it for speed
      # crop: [400, 0, 3400, 3000] # left, top, right and bottom
      # folder: /mnt/cameras # lets a message be {"path": "line-1/0001.jpg"}
    detectors:
      - embedding:
          # A name on the Hugging Face hub, or a folder.
          encoder: ${ENCODER:-facebook/dinov2-small}
    alerts:
      false_alarms: 1/100 # of good plates, as `train` prints for 200; a stricter budget still catches gross flaws
      labels: {team: quality}
