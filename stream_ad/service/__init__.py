"""The worker: one Faust agent for each pipeline, on Kafka.

A batch is fetched in `partition_task`, consumed by the agent in `pipeline_task`, and scored in `processor`.
"""
