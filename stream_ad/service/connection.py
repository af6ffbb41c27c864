"""Where Kafka is and how to log in, in the forms that aiokafka and Faust take."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_ad.errors import UserError
from stream_ad.service.properties import SASL, TLS, login_options, read_properties
from stream_ad.topology.kafka import KafkaSettings

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SERVER = re.compile(
    r"(?:(\w+)://)?((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?", re.ASCII
)


@dataclass(frozen=True)
class Login:
    mechanism: str
    username: str = field(repr=False)
    password: str = field(repr=False)


@dataclass(frozen=True)
class Connection:
    servers: tuple[str, ...]  # each host:port
    login: Login | None = None
    tls: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return ",".join(self.servers)

    def security_options(self) -> dict[str, Any]:
        protocol = "SSL" if self.tls else "PLAINTEXT"
        if self.login is None:
            return {"security_protocol": protocol, "ssl_context": self.tls}
        return {
            "security_protocol": f"SASL_{protocol}",
            "ssl_context": self.tls,
            "sasl_mechanism": self.login.mechanism,
            "sasl_plain_username": self.login.username,
            "sasl_plain_password": self.login.password,
        }

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for aiokafka's producer, consumer and admin client."""
        return {"bootstrap_servers": list(self.servers), **self.security_options()}

    def faust_options(self) -> dict[str, Any]:
        """Keyword arguments for `faust.App`."""
        from faust.auth import SASLCredentials, SSLCredentials  # slow to import, and only a worker needs it

        options: dict[str, Any] = {"broker": [f"kafka://{server}" for server in self.servers]}
        if self.login:
            options["broker_credentials"] = SASLCredentials(
                username=self.login.username,
                password=self.login.password,
                mechanism=self.login.mechanism,
                ssl_context=self.tls,
            )
        elif self.tls:
            options["broker_credentials"] = SSLCredentials(self.tls)
        return options


def resolve_connection(
    settings: KafkaSettings | None = None, broker: str | None = None, kafka_config: Path | None = None
) -> Connection:
    """The address is from `--broker`, the `--kafka-config` file, then the topology or else KAFKA_BROKERS."""
    properties = read_properties(kafka_config) if kafka_config else {}
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    try:
        if protocol not in _PROTOCOLS:
            raise UserError(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
        login, tls = _login(properties, protocol), _tls(properties, protocol)
    except UserError as error:
        raise UserError(f"{kafka_config}: {error}") from None
    settings = settings or KafkaSettings()
    ambient = None if "brokers" in settings.model_fields_set else os.environ.get("KAFKA_BROKERS")
    servers = broker or properties.get("bootstrap.servers") or ambient or settings.brokers
    return Connection(
        tuple(_server(server, protocol) for server in re.split(r"[,;\s]+", servers.strip(",; \t"))),
        login,
        tls,
    )


def _server(text: str, protocol: str) -> str:
    server = _SERVER.fullmatch(text)
    if not server or not 0 < int(server[3] or 9092) < 2**16:
        # Not quoted: it may be a URL with a password in it.
        raise UserError("write Kafka's address as host:port, with commas between several")
    if server[1] and server[1].upper() not in ("KAFKA", protocol):
        raise UserError(f"the address {text} needs --kafka-config with the matching security.protocol")
    return f"{server[2]}:{server[3] or 9092}"


def _refuse_unused(properties: Mapping[str, str], names: tuple[str, ...], protocol: str) -> None:
    for name in names:
        if properties.get(name):
            raise UserError(f"{name} is set, but security.protocol is {protocol}, which would not use it")


def _login(properties: Mapping[str, str], protocol: str) -> Login | None:
    if not protocol.startswith("SASL"):
        _refuse_unused(properties, SASL, protocol)
        return None
    mechanism = properties.get("sasl.mechanism", "").upper()
    if mechanism not in _MECHANISMS:
        raise UserError(f"sasl.mechanism must be one of {', '.join(_MECHANISMS)}")
    jaas = login_options(properties.get("sasl.jaas.config", ""))
    if jaas.keys() - {"username", "password"}:
        raise UserError("sasl.jaas.config may give only a username and a password")
    username = properties.get("sasl.username") or jaas.get("username")
    password = properties.get("sasl.password") or jaas.get("password")
    if not username or not password:
        raise UserError("give sasl.username and sasl.password, or both in sasl.jaas.config")
    return Login(mechanism, username, password)


def _tls(properties: Mapping[str, str], protocol: str) -> ssl.SSLContext | None:
    if not protocol.endswith("SSL"):
        _refuse_unused(properties, TLS, protocol)
        return None
    if properties.get("enable.ssl.certificate.verification", "true").lower() != "true":
        raise UserError("certificates are always verified; name the broker's CA in ssl.ca.location")
    for store in ("ssl.truststore.type", "ssl.keystore.type"):
        if properties.get(store, "PEM").upper() != "PEM":
            raise UserError(f"{store} must be PEM; convert the store with keytool or openssl")
    host_check = properties.get("ssl.endpoint.identification.algorithm", "https").lower()
    if host_check not in ("https", "none", ""):
        raise UserError("ssl.endpoint.identification.algorithm must be https or none")

    authority = _file(properties, "ssl.ca.location", "ssl.truststore.location")
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError:
        raise UserError(f"{authority} cannot be read as PEM certificates") from None
    context.check_hostname = host_check == "https"

    certificate = _file(properties, "ssl.certificate.location", "ssl.keystore.location")
    key = _file(properties, "ssl.key.location")
    if key and not certificate:
        raise UserError("ssl.key.location needs ssl.certificate.location")
    if certificate:
        try:
            # Given no password at all, OpenSSL would prompt for one.
            context.load_cert_chain(certificate, key, properties.get("ssl.key.password", ""))
        except OSError:
            raise UserError(
                f"cannot load {certificate}: it needs its private key, both as PEM, "
                "and ssl.key.password if the key is encrypted"
            ) from None
    return context


def _file(properties: Mapping[str, str], *names: str) -> Path | None:
    for name in names:
        if properties.get(name):
            path = Path(properties[name]).expanduser()
            if not path.is_file():
                raise UserError(f"{name} names no file")
            return path
    return None
