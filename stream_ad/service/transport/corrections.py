"""Where aiokafka does otherwise than Kafka's own client. Importing this corrects it for the whole process."""

from functools import partial
from typing import Any

from aiokafka import client, errors
from aiokafka.conn import OAuthAuthenticator
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

_send_to_coordinator = GroupCoordinator._send_req
_send_token = OAuthAuthenticator.step


def is_abort_marker(batch: Any) -> bool:
    """Compaction leaves an empty batch in place of a producer's last marker (KAFKA-7467)."""
    marker = next(batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


async def _send_checking_offsets(coordinator: Any, request: Any) -> Any:
    """An error of the whole group comes with no partitions, which would read as nothing committed."""
    response = await _send_to_coordinator(coordinator, request)
    if isinstance(request, OffsetFetchRequest) and (code := getattr(response, "error_code", 0)):
        if code in (errors.NotCoordinatorForGroupError.errno, errors.GroupCoordinatorNotAvailableError.errno):
            coordinator.coordinator_dead()
        raise errors.for_code(code)()
    return response


async def _send_token_checking(authenticator: Any, answer: bytes | None) -> Any:
    """A broker accepts a token with an empty answer, and refuses it with any other (RFC 7628)."""
    if answer:
        raise errors.SaslAuthenticationFailed("the token was refused")
    return await _send_token(authenticator, answer)


OAuthAuthenticator.step = _send_token_checking
PartitionRecords._contains_abort_marker = staticmethod(is_abort_marker)
GroupCoordinator._send_req = _send_checking_offsets
# Or a broker that creates topics on demand would make a deleted one again, with the wrong settings.
client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)
