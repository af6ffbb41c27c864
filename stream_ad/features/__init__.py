"""Features of each key's recent past, which become fields of its events. Start with history.py."""
