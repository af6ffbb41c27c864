"""A pipeline over one partition, free of I/O, clocks and Kafka."""
