"""A stand-in for a Schema Registry on loopback: the calls that serialisers and deserialisers make."""

import copy
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


class LocalRegistry:
    """`with LocalRegistry() as registry:` serves at `registry.url`. Set `failure` to a status and a body."""

    def __init__(self, tls=None, authorization=None):
        self.failure, self.requests, self._authorization = None, 0, authorization
        self._schemas, self._subjects, self._contexts = [], {}, {}
        self.limits_to_subject = False  # as Google's registry does
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def context(self, name):
        """It has its own ids and subjects, and serves at its `url`."""
        context = self._contexts[name] = copy.copy(self)
        context._schemas, context._subjects, context._contexts = [], {}, {}
        context.url = f"{self.url}/contexts/{name}"
        return context

    def _holder_of(self, subject, schema_id=None):
        """As Confluent's registry does, it tries the default context first, and last."""
        for context in (self, *self._contexts.values()):
            if any(schema_id in (None, str(it["id"])) for it in context._subjects.get(subject, ())):
                return context
        return None

    def answer(self, path, body, authorization, subject=None):
        self.requests += 1
        if self.failure:
            return self.failure
        if authorization != self._authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if match := re.fullmatch(r"/contexts/([^/]+)(/.*)", path):
            return self._contexts[match[1]].answer(match[2], body, authorization, subject)
        if match := re.fullmatch(r"/schemas/(id|guid)s/([\w-]+)", path):
            holder = self._holder_of(subject, match[2])
            if subject and self.limits_to_subject and not holder:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            found = [schema for schema in (holder or self)._schemas if str(schema[match[1]]) == match[2]]
            return (200, found[0]) if found else (404, {"error_code": 40403, "message": "Schema not found"})
        if match := re.fullmatch(r"/subjects/([^/]+)(?:/versions(?:/(\d+))?)?", path):
            subject = unquote(match[1])
            if body:
                return 200, self._register(subject, body)
            if versions := (self._holder_of(subject) or self)._subjects.get(subject):
                return 200, versions[int(match[2]) - 1]
            return 404, {"error_code": 40401, "message": "Subject not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _register(self, subject, body):
        versions = self._subjects.setdefault(subject, [])
        for known in versions:
            if known["schema"] == body["schema"]:
                return known
        schema = body | {"id": len(self._schemas) + 1, "guid": str(uuid.uuid4())}
        self._schemas.append(schema)
        versions.append(schema | {"subject": subject, "version": len(versions) + 1})
        return versions[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        asked = urlsplit(self.path)
        [subject] = parse_qs(asked.query).get("subject", [None])
        status, answer = self.server.registry.answer(asked.path, body, self.headers["Authorization"], subject)
        if self.command == "GET" and status == 200 and isinstance(answer, dict):
            is_protobuf, asked = answer.get("schemaType") == "PROTOBUF", "format=serialized" in self.path
            if is_protobuf and not asked:
                answer = answer | {"schema": 'syntax = "proto3";'}
            elif asked and not is_protobuf:
                status, answer = 500, {"error_code": 500, "message": "Format not supported"}
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def record(name="Payment", /, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def avro(url, topic, schema, value, headers=None, **options):
    serialise = AvroSerializer(
        SchemaRegistryClient({"url": url}), json.dumps(schema), conf=BY_TOPIC | options
    )
    return serialise(value, SerializationContext(topic, "value", headers))
