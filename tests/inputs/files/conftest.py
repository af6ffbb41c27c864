import json

import pytest

from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.inputs.messages import BadRow


@pytest.fixture
def messages(tmp_path):
    def messages(content, name="input.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        _, batches = open_messages(path, FileOptions(**options), "records")
        return [value for batch in batches for value in batch.values]

    return messages


@pytest.fixture
def records(messages):
    """Each row as a dictionary, or as its fault."""

    def records(*arguments, **options):
        return [
            message.detail if isinstance(message, BadRow) else json.loads(message)
            for message in messages(*arguments, **options)
        ]

    return records
