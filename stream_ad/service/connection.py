"""Where Kafka is and how to log in: read from a client properties file, and given as each client takes it."""

import difflib
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_ad.errors import UserError
from stream_ad.service.tokens import Tokens, from_aws, from_oidc
from stream_ad.settings.web import read_secret
from stream_ad.tls import allow_older_certificates
from stream_ad.topology.schema import KafkaSettings

REQUEST_SECONDS = 15

_CLIENT_ID = "stream-ad"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_SERVER = re.compile(
    r"(?:(\w+)://)?((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?", re.ASCII
)
_OAUTH = "sasl.oauthbearer."
_OAUTH_SETTINGS = (
    *(
        _OAUTH + it
        for it in ("method", "token.endpoint.url", "client.id", "client.secret", "scope", "extensions")
    ),
    "https.ca.location",
)
# Java's clients are told which class gets the tokens. Here the mechanism says that.
_HANDLERS = ("sasl.login.callback.handler.class", "sasl.client.callback.handler.class")
_USER_SETTINGS = ("sasl.username", "sasl.password")
_SASL_SETTINGS = ("sasl.mechanism", "sasl.jaas.config", *_USER_SETTINGS, *_OAUTH_SETTINGS, *_HANDLERS)
_TLS_SETTINGS = (
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.truststore.location",
    "ssl.truststore.type",
    "ssl.keystore.location",
    "ssl.keystore.type",
    "ssl.endpoint.identification.algorithm",
    "enable.ssl.certificate.verification",
)
_KNOWN = ("bootstrap.servers", "security.protocol", *_SASL_SETTINGS, *_TLS_SETTINGS)
_ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    f"{_OAUTH}client.credentials.client.id": f"{_OAUTH}client.id",
    f"{_OAUTH}client.credentials.client.secret": f"{_OAUTH}client.secret",
}
_SECURITY = re.compile(r"(?!schema\.registry\.)(.*[._-])?(security|sasl|ssl)[._-]", re.IGNORECASE)
# A space parts them too, after a name with a dot: anything else may be a piece of a secret.
_SETTING = re.compile(r"([A-Za-z][\w.-]*(?=\s*[=:])|[a-z]+\.[a-z.]+(?=\s))\s*[=:]?\s*(.*)")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_LOGIN_OPTION = re.compile(r"""(\w+)\s*=\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s;]+)""")
_REFERENCE = re.compile(r"\$\{(env|file|dir):(?:([^}]*):)?([^}:]+)\}")
# kcat takes these as they stand, so a backslash in one is a backslash.
_LITERAL = (*_USER_SETTINGS, f"{_OAUTH}client.secret")


@dataclass(frozen=True)
class Login:
    mechanism: str
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    tokens: Tokens | None = field(default=None, repr=False)  # in place of those


@dataclass(frozen=True)
class Tls:
    """The same settings as a context for aiokafka, and as properties for librdkafka."""

    context: ssl.SSLContext
    properties: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class Connection:
    servers: tuple[str, ...]  # each host:port
    login: Login | None = None
    tls: Tls | None = None

    def __str__(self) -> str:
        return ",".join(self.servers)

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.login else "") + ("SSL" if self.tls else "PLAINTEXT")

    def security_options(self) -> dict[str, Any]:
        """Keyword arguments for one connection of aiokafka's."""
        options = {"security_protocol": self.protocol, "ssl_context": self.tls and self.tls.context}
        if self.login is None:
            return options
        return options | {
            "sasl_mechanism": self.login.mechanism,
            "sasl_plain_username": self.login.username,
            "sasl_plain_password": self.login.password,
            "sasl_oauth_token_provider": self.login.tokens,
        }

    def aiokafka_options(self) -> dict[str, Any]:
        """Keyword arguments for aiokafka's clients."""
        return {"bootstrap_servers": list(self.servers), "client_id": _CLIENT_ID, **self.security_options()}

    def librdkafka_options(self) -> dict[str, Any]:
        """The configuration of a confluent-kafka client."""
        options: dict[str, Any] = {
            "bootstrap.servers": str(self),
            "client.id": _CLIENT_ID,
            "security.protocol": self.protocol,
        }
        if self.login and self.login.tokens:
            options |= {"sasl.mechanism": self.login.mechanism, "oauth_cb": self.login.tokens.for_librdkafka}
        elif self.login:
            options |= {
                "sasl.mechanism": self.login.mechanism,
                "sasl.username": self.login.username,
                "sasl.password": self.login.password,
            }
        return {**options, **(self.tls.properties if self.tls else {})}


def resolve_connection(
    settings: KafkaSettings | None = None, broker: str | None = None, kafka_config: Path | None = None
) -> Connection:
    """The address is from `--broker`, the `--kafka-config` file, then the topology or else KAFKA_BROKERS."""
    properties = _read_properties(kafka_config) if kafka_config else {}
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    settings = settings or KafkaSettings()
    from_environment = None if "brokers" in settings.model_fields_set else os.environ.get("KAFKA_BROKERS")
    servers = broker or properties.get("bootstrap.servers") or from_environment or settings.brokers
    try:
        if protocol not in _PROTOCOLS:
            raise UserError(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
        login, tls = _login(properties, protocol, servers), _tls(properties, protocol)
    except UserError as error:
        raise UserError(f"{kafka_config}: {error}") from None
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


def _refuse_unused(properties: Mapping[str, str], names: tuple[str, ...], choice: str) -> None:
    for name in names:
        if properties.get(name):
            raise UserError(f"{name} is set, but {choice}, which would not use it")


def _login(properties: Mapping[str, str], protocol: str, servers: str) -> Login | None:
    if not protocol.startswith("SASL"):
        _refuse_unused(properties, _SASL_SETTINGS, f"security.protocol is {protocol}")
        return None
    mechanism = properties.get("sasl.mechanism", "").upper()
    if mechanism not in _MECHANISMS:
        raise UserError(f"sasl.mechanism must be one of {', '.join(_MECHANISMS)}")
    jaas = _jaas_options(properties.get("sasl.jaas.config", ""))
    choice = f"sasl.mechanism is {mechanism}"
    if mechanism == "OAUTHBEARER":
        _refuse_unused(properties, _USER_SETTINGS, choice)
        return Login(mechanism, tokens=_oidc_tokens(properties, jaas))
    if mechanism == "AWS_MSK_IAM":
        _refuse_unused(properties, _USER_SETTINGS + _OAUTH_SETTINGS, choice)
        return Login("OAUTHBEARER", tokens=_aws_tokens(jaas, servers))
    _refuse_unused(properties, _OAUTH_SETTINGS + _HANDLERS, choice)
    if jaas.keys() - {"username", "password"}:
        raise UserError("sasl.jaas.config may give only a username and a password")
    username = properties.get("sasl.username") or jaas.get("username")
    password = properties.get("sasl.password") or jaas.get("password")
    if not username or not password:
        raise UserError("give sasl.username and sasl.password, or both in sasl.jaas.config")
    return Login(mechanism, username, password)


def _oidc_tokens(properties: Mapping[str, str], jaas: dict[str, str]) -> Tokens:
    if properties.get(f"{_OAUTH}method", "oidc").lower() != "oidc":
        raise UserError(f"{_OAUTH}method must be oidc")
    in_jaas = {"client.id": "clientId", "client.secret": "clientSecret", "scope": "scope"}
    client, secret, scope = (properties.get(_OAUTH + it) or jaas.get(name) for it, name in in_jaas.items())
    if not (client and secret and (url := properties.get(f"{_OAUTH}token.endpoint.url"))):
        raise UserError(f"give {_OAUTH}token.endpoint.url, {_OAUTH}client.id and {_OAUTH}client.secret")
    others = {name: value for name, value in jaas.items() if name not in in_jaas.values()}
    if not all(name.startswith("extension_") for name in others):
        raise UserError("sasl.jaas.config may give only a clientId, a clientSecret, a scope and extensions")
    extensions = {name.removeprefix("extension_"): value for name, value in others.items()}
    extensions |= dict(re.findall(r"(\w+)=([^,\s]+)", properties.get(f"{_OAUTH}extensions", "")))
    context = _trusting(_authority(properties, "https.ca.location"))
    return Tokens(from_oidc(url, client, secret, scope, context), extensions)


def _aws_tokens(jaas: dict[str, str], servers: str) -> Tokens:
    if jaas:
        raise UserError(
            "sasl.jaas.config may give no options for AWS_MSK_IAM; choose a role with AWS_PROFILE"
        )
    named = _MSK_REGION.search(servers)
    if not (region := named[1] if named else os.environ.get("AWS_REGION")):
        raise UserError("the brokers' names do not tell the AWS region; set AWS_REGION")
    return Tokens(from_aws(region), {})


def _tls(properties: Mapping[str, str], protocol: str) -> Tls | None:
    if not protocol.endswith("SSL"):
        _refuse_unused(properties, _TLS_SETTINGS, f"security.protocol is {protocol}")
        return None
    if properties.get("enable.ssl.certificate.verification", "true").lower() != "true":
        raise UserError("certificates are always verified; name the broker's CA in ssl.ca.location")
    for store in ("ssl.truststore.type", "ssl.keystore.type"):
        if properties.get(store, "PEM").upper() != "PEM":
            raise UserError(f"{store} must be PEM; convert the store with keytool or openssl")
    host_check = properties.get("ssl.endpoint.identification.algorithm", "https").lower()
    if host_check not in ("https", "none", ""):
        raise UserError("ssl.endpoint.identification.algorithm must be https or none")

    authority = _authority(properties, "ssl.ca.location", "ssl.truststore.location")
    context = _trusting(authority)
    context.check_hostname = host_check == "https"
    librdkafka = {"ssl.ca.location": str(authority)} if authority else _system_authorities()
    librdkafka["ssl.endpoint.identification.algorithm"] = host_check or "none"

    certificate = _file(properties, "ssl.certificate.location", "ssl.keystore.location")
    key = _file(properties, "ssl.key.location")
    if key and not certificate:
        raise UserError("ssl.key.location needs ssl.certificate.location")
    if certificate:
        password = properties.get("ssl.key.password", "")
        librdkafka |= {
            "ssl.certificate.location": str(certificate),
            "ssl.key.location": str(key or certificate),
            "ssl.key.password": password,
        }
        try:
            # Given no password at all, OpenSSL would prompt for one.
            context.load_cert_chain(certificate, key, password)
        except OSError:
            raise UserError(
                f"cannot load {certificate}: it needs its private key, both as PEM, "
                "and ssl.key.password if the key is encrypted"
            ) from None
    return Tls(context, librdkafka)


def _authority(properties: Mapping[str, str], *names: str) -> Path | None:
    """A file or a folder. None for the system's, which librdkafka's users ask for with `probe`."""
    given = next(filter(None, map(properties.get, names)), "probe")
    if given == "probe":
        return None
    return Path(given).expanduser() if Path(given).expanduser().is_dir() else _file(properties, *names)


def _trusting(authority: Path | None) -> ssl.SSLContext:
    folder = authority if authority and authority.is_dir() else None
    try:
        context = ssl.create_default_context(cafile=None if folder else authority, capath=folder)
    except OSError:
        raise UserError(f"{authority} cannot be read as PEM certificates") from None
    allow_older_certificates(context)
    return context


def _system_authorities() -> dict[str, str]:
    """Those that Python trusts. librdkafka brings its own OpenSSL, which would look elsewhere."""
    paths, found = ssl.get_default_verify_paths(), {}
    if paths.cafile:
        found["ssl.ca.pem"] = Path(paths.cafile).read_text("ascii", errors="ignore")
    if paths.capath:
        found["ssl.ca.location"] = paths.capath
    return found


def _file(properties: Mapping[str, str], *names: str) -> Path | None:
    for name in names:
        if properties.get(name):
            path = Path(properties[name]).expanduser()
            if not path.is_file():
                raise UserError(f"{name} names no file")
            return path
    return None


def _read_properties(path: Path) -> dict[str, str]:
    """The address and security settings in the properties file of Kafka's own tools, or of kcat.

    Tuning meant for other clients is dropped. No error quotes a value, or a line that could be part of one.
    """
    settings = {}
    for place, name, value in _entries(path):
        if name not in _KNOWN:
            _refuse_if_security(name, place)
            continue
        try:
            if name != "sasl.jaas.config" or _REFERENCE.fullmatch(value):
                value = _resolved(value)
            else:
                value = _LOGIN_OPTION.sub(_resolved_option, value)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        settings[name] = value
    return settings


def _entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each setting's place, name and value."""
    lines = enumerate(read_secret(path).split("\n"), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith(("#", "!")):
            continue
        if not (setting := _SETTING.fullmatch(line.strip())):
            raise UserError(f"{path}, line {number}: expected name=value")
        name, value = _ALIASES.get(setting[1], setting[1]), setting[2]
        if name not in _LITERAL:
            while (len(value) - len(value.rstrip("\\"))) % 2:
                value = value[:-1] + next(lines, (0, ""))[1].strip()
            value = _unescape(value)
        yield f"{path}, line {number}", name, value


def _resolved(text: str) -> str:
    """Fills in references as Kafka's own config providers do."""

    def look_up(reference: re.Match[str]) -> str:
        provider, place, name = reference.groups()
        if provider == "env":
            found = os.environ.get(name)
        elif provider == "dir":
            found = read_secret(Path(place or "", name))
        elif place:
            found = {key: value for _, key, value in _entries(Path(place))}.get(name)
        else:
            found = read_secret(Path(name))
        if not found:
            raise UserError(f"{reference[0]} is empty or not set")
        return found

    # As a topology writes a variable, or with another provider. Kafka would only refuse the login.
    if text.startswith("${") and text.endswith("}") and not _REFERENCE.match(text):
        raise UserError("write a reference as ${env:NAME}, ${file:PATH} or ${dir:FOLDER:FILE}")
    return _REFERENCE.sub(look_up, text)


def _resolved_option(option: re.Match[str]) -> str:
    """A secret may hold quotes, which must not end the option."""
    ((name, value),) = _jaas_options(option[0]).items()
    escaped = re.sub(r'["\\]', r"\\\g<0>", _resolved(value))
    return f'{name}="{escaped}"'


def _jaas_options(jaas: str) -> dict[str, str]:
    """The options in a `sasl.jaas.config` value, such as its username."""
    return {
        name: _unescape(value[1:-1]) if value[0] in "\"'" else value
        for name, value in _LOGIN_OPTION.findall(jaas)
    }


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), text)


def _refuse_if_security(name: str, place: str) -> None:
    if nearest := difflib.get_close_matches(name.lower(), _KNOWN, n=1, cutoff=0.88):
        raise UserError(f"{place}: {name} is not a known setting; did you mean {nearest[0]}?")
    if name.startswith(("ssl.truststore.", "ssl.keystore.")):
        raise UserError(f"{place}: {name} is not supported; give the certificates as PEM files")
    if _SECURITY.match(name):
        raise UserError(f"{place}: the security setting {name} is not supported")
