"""Events to vectors."""
