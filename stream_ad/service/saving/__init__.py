"""What outlives a worker: snapshots, the journal and commits."""
