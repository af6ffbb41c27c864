"""The YAML schema, and loading it."""
