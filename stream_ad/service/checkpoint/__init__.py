"""What outlives a worker. `PipelineTask.checkpoint` takes a checkpoint, and `recovery` goes on from one."""
