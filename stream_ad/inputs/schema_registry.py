"""Avro, Protobuf and JSON Schema messages to JSON. Each is read with its schema from a Schema Registry."""

import base64
import io
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import google.type
import msgspec
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from fastavro import parse_schema, schemaless_reader
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_ad.errors import Unavailable, UserError
from stream_ad.inputs.messages import Headers, Unreadable
from stream_ad.inputs.values import unscaled
from stream_ad.tls import allow_older_certificates

_FRAME_BYTES = {0: 5, 1: 17}  # a zero and an id; or, in a header, a one and a GUID
_RETRY_UNKNOWN_SECONDS = 1  # an unknown id may be about to be registered
_MAX_UNKNOWN_IDS = 1_000
_encode = msgspec.json.Encoder(decimal_format="number").encode

_Read = Callable[[bytes, bytes], Any]  # from a frame and a payload
_Named = tuple[str, bytes]  # the part of a message, which is "key" or "value", and its frame

# A short hiccup is ridden out here. A worker goes on trying for as long as an outage lasts.
_CLIENT_OPTIONS = {"timeout": 3, "max.retries": 2, "retries.wait.ms": 200}
_NO_SUCH = (40401, 40402, 40403)  # subject, version, schema; any other 404 may be a proxy's or a wrong path

_ROOT = "the schema itself"
_GOOGLE_TYPES = {
    f"google/type/{it.name.removesuffix('_pb2')}.proto": f"google.type.{it.name}"
    for it in iter_modules(google.type.__path__)
}


class RegistryClient:
    """Fetches schemas, and tells a message's fault (Unreadable) from the registry's (Unavailable)."""

    def __init__(
        self, url: str, login: str | None, authority: Path | None, certificate: Path | None, key: Path | None
    ) -> None:
        self._url = url
        given = {
            "basic.auth.user.info": login,
            "ssl.ca.location": authority,
            "ssl.certificate.location": certificate,
            "ssl.key.location": key,
        }
        options = {name: str(value) for name, value in given.items() if value}
        if certificate:
            options["ssl.key.password"] = ""  # given none at all, OpenSSL would prompt for one
        try:
            self._client = SchemaRegistryClient({"url": url, **_CLIENT_OPTIONS, **options})
            # A client's cache does not tell a Protobuf schema's text from its descriptor.
            self._descriptors = SchemaRegistryClient({"url": url, **_CLIENT_OPTIONS, **options})
        except OSError:
            files = ", ".join(str(file) for file in (authority, certificate, key) if file)
            raise UserError(f"schema_registry: cannot load {files} as PEM, with no passphrase") from None
        for client in (self._client, self._descriptors):
            allow_older_certificates(client._rest_client.verify)  # no setting takes a context

    def schema(self, identity: int | str, subject: str) -> Schema:
        """By its id or its GUID. A Protobuf schema comes as a descriptor. Raises Unreadable, Unavailable."""
        with self._translating_errors(f"the registry has no schema {identity}"):
            schema = _by_identity(self._client, identity, subject, None)
            if schema.schema_type == "PROTOBUF":
                return _by_identity(self._descriptors, identity, subject, "serialized")
            return schema

    def references(self, schema: Schema) -> dict[str, Schema]:
        """All that it imports, directly or not, by name."""
        client, form = (
            (self._descriptors, "serialized") if schema.schema_type == "PROTOBUF" else (self._client, None)
        )
        found: dict[str, Schema] = {}
        waiting: list[Any] = list(schema.references or ())
        for reference in waiting:
            if reference.name not in found:
                with self._translating_errors(
                    f"the registry lacks {reference.subject}, which the schema refers to"
                ):
                    version = client.get_version(reference.subject, reference.version, True, form)
                found[reference.name] = version.schema
                waiting += version.schema.references or ()
        return found

    @contextmanager
    def _translating_errors(self, absence: str) -> Iterator[None]:
        try:
            yield
        except SchemaRegistryError as error:
            if error.http_status_code == 404 and error.error_code in _NO_SUCH:
                raise Unreadable("unknown_schema", absence) from None
            hint = "; check the username and password" if error.http_status_code in (401, 403) else ""
            raise self._outage(f"it answered {error.http_status_code}{hint}") from None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise self._outage("its answer is not a schema; check the address") from None
        except Exception as error:  # which HTTP library raises these depends on the client's version
            raise self._outage(str(error) or type(error).__name__) from None

    def _outage(self, cause: str) -> Unavailable:
        return Unavailable(f"cannot use the Schema Registry at {self._url}: {cause}")


def _by_identity(client: SchemaRegistryClient, identity: int | str, subject: str, form: str | None) -> Schema:
    if isinstance(identity, str):
        return client.get_schema_by_guid(identity, fmt=form)
    try:
        # Each context counts its own ids, and the subject tells the registry which is meant.
        return client.get_schema(identity, subject, fmt=form)
    except SchemaRegistryError as error:
        if error.http_status_code not in (403, 404):
            raise
        return client.get_schema(identity, fmt=form)  # the subject may be named after the record


class SchemaDecoder:
    """Turns a message that names its schema into JSON, and caches a reader for each schema."""

    def __init__(self, registry: RegistryClient, topic: str) -> None:
        self._registry, self._topic = registry, topic
        self._readers: dict[_Named, tuple[str, _Read]] = {}  # with the schema's type
        self._unknown: dict[_Named, tuple[float, Unreadable]] = {}

    def value(self, message: bytes, headers: Headers) -> bytes:
        """A message that names no schema comes back as it is. Raises Unreadable and Unavailable."""
        return self._decoded(message, headers, "value")

    def key(self, key: bytes, headers: Headers) -> bytes:
        with suppress(Unreadable):  # a Java Long also starts with a zero
            return self._decoded(key, headers, "key")
        return key

    def format_of(self, message: bytes, headers: Headers) -> str | None:
        frame, _ = _unframed(message, headers, "value")
        return self._reader(("value", frame))[0] if frame else None

    def _decoded(self, message: bytes, headers: Headers, part: str) -> bytes:
        frame, payload = _unframed(message, headers, part)
        if not frame:
            return message
        format, read = self._readers.get((part, frame)) or self._reader((part, frame))
        try:
            value = read(frame, payload)
            return value if type(value) is bytes else value.encode() if type(value) is str else _encode(value)
        except Unreadable:
            raise
        except Exception:  # a decoder meets damaged bytes with any error, and its text may quote them
            raise Unreadable("invalid_payload", f"the message does not fit its {format} schema") from None

    def _reader(self, named: _Named) -> tuple[str, _Read]:
        if named not in self._readers:
            until, fault = self._unknown.get(named, (0, None))
            if fault and time.monotonic() < until:
                raise Unreadable(fault.cause, fault.detail)
            try:
                self._readers[named] = self._fetch(*named)
            except Unreadable as error:
                if len(self._unknown) >= _MAX_UNKNOWN_IDS:
                    self._unknown.clear()
                self._unknown[named] = time.monotonic() + _RETRY_UNKNOWN_SECONDS, error
                raise
        return self._readers[named]

    def _fetch(self, part: str, frame: bytes) -> tuple[str, _Read]:
        identity = str(uuid.UUID(bytes=frame[1:])) if frame[0] else int.from_bytes(frame[1:], signed=True)
        if isinstance(identity, int) and identity <= 0:
            raise Unreadable("unknown_schema", "the message starts with a zero, but no schema id follows")
        schema = self._registry.schema(identity, f"{self._topic}-{part}")
        if schema.schema_type == "JSON":
            return "json-schema", lambda _, payload: payload
        references = self._registry.references(schema)
        if schema.schema_type == "PROTOBUF":
            return "protobuf", ProtobufReader(schema, references).read
        return "avro", AvroReader(schema, references).read


def _unframed(message: bytes, headers: Headers, part: str) -> tuple[bytes, bytes]:
    """The schema's id, if there is one, and what follows it."""
    header = f"__{part}_schema_id"
    for name, content in headers:
        if name == header and content and len(content) >= (size := _FRAME_BYTES.get(content[0], 2**31)):
            return content[:size], content[size:] + message  # Protobuf's indexes come with the id
    if message.startswith(b"\0") and len(message) >= 5:
        return message[:5], message[5:]
    return b"", message


class AvroReader:
    def __init__(self, schema: Schema, references: Mapping[str, Schema]) -> None:
        try:
            self._typed = _parse_avro(schema, references, _without_default)
            self._untyped = _parse_avro(schema, references, _without_logical_type)
        except Exception:  # the parser meets a malformed schema with any error
            raise Unreadable("invalid_schema", "the registry's schema is not valid Avro") from None

    def read(self, _: bytes, payload: bytes) -> Any:
        if self._typed["fields"][0]["type"] == "bytes":  # Confluent's serialisers send these with no length
            return payload
        try:
            return _read_avro(payload, self._typed)
        except (ValueError, OverflowError):
            # Such as the largest long for "never", which Java writes and no Python date can hold.
            return _read_avro(payload, self._untyped)


def _read_avro(payload: bytes, schema: Any) -> Any:
    holder: Any = schemaless_reader(io.BytesIO(payload), schema, None)
    return holder["value"]


def _parse_avro(
    schema: Schema, references: Mapping[str, Schema], transform: Callable[[dict[str, Any]], Any]
) -> Any:
    """As the one field of a record: the bytes are the same, and a union then knows the types it names."""
    types: dict[str, Any] = {}
    waiting = dict(references)

    def parse(one: Schema) -> Any:
        for reference in one.references or ():
            if reference.name in waiting:
                parse(waiting.pop(reference.name))
        field = {"name": "value", "type": json.loads(one.schema_str or "", object_hook=transform)}
        return parse_schema({"type": "record", "name": "_Holder", "fields": [field]}, types)

    return parse(schema)


def _without_default(part: dict[str, Any]) -> dict[str, Any]:
    """Reading needs none, and Java's tools let ones of the wrong type pass.

    Kafka Connect gives Oracle's decimals a scale beyond their precision, and reads them all the same."""
    if part.get("logicalType") == "decimal":
        part = part | {"precision": max(part.get("precision", 1), part.get("scale", 0))}
    return {name: value for name, value in part.items() if name != "default"}


def _without_logical_type(part: dict[str, Any]) -> dict[str, Any]:
    """Times stay numbers, and UUIDs text."""
    is_decimal = part.get("logicalType") == "decimal"
    return _without_default(part if is_decimal else part | {"logicalType": None})


class ProtobufReader:
    """Reads message types that are known only from the registry."""

    def __init__(self, schema: Schema, references: Mapping[str, Schema]) -> None:
        self._pool, self._schemas = descriptor_pool.DescriptorPool(), {**references, _ROOT: schema}
        self._added: dict[str, FileDescriptorProto] = {}
        self._deserialisers: dict[tuple[int, ...], ProtobufDeserializer] = {}
        try:
            self._add(_ROOT)
        except (DecodeError, ValueError, TypeError, KeyError):
            detail = "the registry gave no whole Protobuf descriptor: it must support `format=serialized`"
            raise Unreadable("invalid_schema", detail) from None

    def read(self, frame: bytes, payload: bytes) -> Any:
        message, named = frame + payload, SchemaId("PROTOBUF")
        named.from_bytes(io.BytesIO(message))
        indexes = tuple(named.message_indexes or ())
        if indexes not in self._deserialisers:
            self._deserialisers[indexes] = ProtobufDeserializer(GetMessageClass(self._type_at(indexes)))
        return _message_value(self._deserialisers[indexes](message))

    def _add(self, name: str) -> None:
        if name in self._added:
            return
        file = self._added[name] = FileDescriptorProto()
        if name in self._schemas:
            file.ParseFromString(base64.b64decode(self._schemas[name].schema_str or "", validate=True))
            file.name = name
        else:  # Google's and Confluent's own types. The deserialiser's module has loaded most
            if name in _GOOGLE_TYPES:
                import_module(_GOOGLE_TYPES[name])
            descriptor_pool.Default().FindFileByName(name).CopyToProto(file)
        for dependency in file.dependency:
            self._add(dependency)
        self._pool.Add(file)

    def _type_at(self, indexes: tuple[int, ...]) -> Any:
        """The first index counts the schema's message types, and each other one those nested in the last."""
        root = self._added[_ROOT]
        names, types = [root.package] if root.package else [], root.message_type
        for index in indexes:
            if not 0 <= index < len(types):
                raise Unreadable("invalid_payload", "the message names a type that its schema lacks")
            names.append(types[index].name)
            types = types[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(names))


def _message_value(message: Any) -> Any:
    """Protobuf's own JSON would write 64-bit numbers as text."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "confluent.type.Decimal":
        return unscaled(message.value, message.scale)
    if descriptor.full_name == "google.type.Decimal":
        return float(message.value or 0)
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if descriptor.full_name == "google.protobuf.Duration":
        return message.seconds + message.nanos / 1e9
    if descriptor.file.name in ("google/protobuf/timestamp.proto", "google/protobuf/struct.proto"):
        return MessageToDict(message)
    record: dict[str, Any] = {}
    for field in descriptor.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            record[field.name] = {str(name): _field_value(inner, value[name]) for name in sorted(value)}
        elif field.is_repeated:
            record[field.name] = [_field_value(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):  # a zero is not sent, but is a value
            record[field.name] = _field_value(field, value)
    return record


def _field_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _message_value(value)
    if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    return value
