"""Files to messages. `reader.open_messages` is the entry point."""
