"""The web console. It keeps nothing of its own: all that it shows and changes is in Kafka."""
