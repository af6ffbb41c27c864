"""A whole topology: its schema over all kinds, and reading and writing its YAML."""
