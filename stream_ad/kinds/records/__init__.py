"""`kind: records`: independent rows of numbers and categories."""
