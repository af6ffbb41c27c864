"""Bytes and files to events."""
