"""Messages through a pipeline's reader, with no engine behind it."""

import json
from dataclasses import replace

from stream_ad.inputs.messages import MessageBatch
from stream_ad.settings.reading import event_reader
from tests.support.settings import settings_of


def reader(**settings):
    return event_reader(settings_of(topic="t", **settings))


def batch_of(*messages, **columns):
    """A message that is not bytes is sent as JSON."""
    values = [it if it is None or isinstance(it, bytes) else json.dumps(it).encode() for it in messages]
    return replace(MessageBatch.numbered(values), **columns)


def read(*messages, **settings):
    return reader(**settings).read(batch_of(*messages))


def causes(prepared):
    return [letter.cause for letter in prepared.dead_letters]
