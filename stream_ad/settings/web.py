"""What the sections for web services share: addresses, a login and its secrets, and certificates."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from stream_ad.errors import UserError
from stream_ad.settings.section import Misplaced, NearbyPath, Section, listed

_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?(?:/[\w./~%:-]*)?", re.ASCII)


def _address(text: str) -> str:
    url = _URL.fullmatch(text)
    if not url or not 0 < int(url[1] or 80) < 2**16:
        # Not quoted: it may have a password in it.
        raise ValueError("write an address such as https://HOST:PORT, with no login in it")
    return text.rstrip("/")


def _several(given: Any) -> Any:
    """One variable can hold all the replicas."""
    return given.replace(",", " ").split() if isinstance(given, str) else given


Address = Annotated[str, AfterValidator(_address)]
Addresses = Annotated[tuple[Address, ...], BeforeValidator(_several), Field(min_length=1)]


class WebSection(Section):
    username: str | None = None
    password: SecretStr | None = None
    password_file: NearbyPath | None = None
    ca_file: NearbyPath | None = None
    cert_file: NearbyPath | None = None
    key_file: NearbyPath | None = None

    def _check_login(self, addresses: str, *more_secrets: str) -> None:
        """The arguments are names of settings."""
        secrets = [name for name in ("password", "password_file", *more_secrets) if getattr(self, name)]
        if len(secrets) > 1:
            raise Misplaced((secrets[1],), f"give `{secrets[0]}` or `{secrets[1]}`, not both")
        if bool(self.username) != bool(self.password or self.password_file):
            raise Misplaced(("username",), "a login needs `username`, and `password` or `password_file`")
        if self.key_file and not self.cert_file:
            raise Misplaced(("key_file",), "this needs `cert_file`")
        urls = listed(getattr(self, addresses))
        if (self.ca_file or self.cert_file) and any(it.startswith("http:") for it in urls):
            raise Misplaced((addresses,), "certificates are given, so the address must start with https://")


class TokenSection(WebSection):
    token: SecretStr | None = None
    token_file: NearbyPath | None = None


def secret_of(section: str, given: SecretStr | None, file: Path | None) -> str:
    if file is None:
        return given.get_secret_value() if given else ""
    try:
        return read_secret(file)
    except UserError as error:
        raise UserError(f"{section}: {error}") from None


def read_secret(path: Path) -> str:
    """An editor or `echo` ends the file with a line break, which is no part of the secret."""
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise UserError(f"{path} is not UTF-8 text") from None
