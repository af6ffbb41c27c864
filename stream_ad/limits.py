"""The stated limits on input. docs/failures.md says what happens past each."""

MESSAGE_BYTES = 16 * 2**20
NESTING = 32
VALUES_PER_EVENT = 10_000
FIELDS_PER_PIPELINE = 1_024
KEY_CHARACTERS = 1_024
KEYS_PER_PARTITION = 100_000
QUOTED_CHARACTERS = 200
