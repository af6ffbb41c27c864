"""The client settings file of Kafka's own tools and of kcat."""

import difflib
import re
from pathlib import Path

from stream_ad.errors import UserError

SASL = ("sasl.mechanism", "sasl.username", "sasl.password", "sasl.jaas.config")
TLS = (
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
_KNOWN = ("bootstrap.servers", "security.protocol", *SASL, *TLS)
_ALIASES = {"metadata.broker.list": "bootstrap.servers", "sasl.mechanisms": "sasl.mechanism"}
_SECURITY = re.compile(r"(?!schema\.registry\.)(.*[._-])?(security|sasl|ssl)[._-]", re.IGNORECASE)
_SETTING = re.compile(r"([A-Za-z][\w.-]*)\s*[=:]\s*(.*)")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_LOGIN_OPTION = re.compile(r"""(\w+)\s*=\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s;]+)""")
# kcat takes these as they stand, so a backslash in one is a backslash.
_LITERAL = ("sasl.password", "sasl.username")


def read_properties(path: Path) -> dict[str, str]:
    """The settings that say where Kafka is and how to log in. Tuning meant for other clients is dropped.

    No error quotes a value, or a line that could be part of one.
    """
    try:
        lines = enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    settings = {}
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
        if name in _KNOWN:
            settings[name] = value
        else:
            _refuse_if_security(name, f"{path}, line {number}")
    return settings


def login_options(jaas: str) -> dict[str, str]:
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
