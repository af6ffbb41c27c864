"""Posts to a web service that a topology names, with its login and certificates."""

import base64
import ssl
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from stream_ad.errors import Unavailable, UserError
from stream_ad.settings.web import TokenSection, secret_of
from stream_ad.tls import allow_older_certificates

_HTTP_SECONDS = 10


class WebClient:
    """No proxy is used and no redirect followed, so a login goes nowhere else."""

    def __init__(self, section: str, url: str, settings: TokenSection) -> None:
        """Raises a UserError if a file that the settings name cannot be used."""
        self.url, self._section, self._settings = url, section, settings
        self._tls = self._load_certificates() if url.startswith("https:") else None
        self._login()

    def send(self, path: str, body: bytes, headers: Mapping[str, str]) -> int:
        """Blocks, and returns the status. Raises a UserError if there is none."""
        address = urlsplit(self.url)
        if self._tls:
            http: HTTPConnection = HTTPSConnection(address.netloc, timeout=_HTTP_SECONDS, context=self._tls)
        else:
            http = HTTPConnection(address.netloc, timeout=_HTTP_SECONDS)
        headers = {**headers, **self._login()}
        try:
            with closing(http):
                http.request("POST", address.path + path, body, headers)
                return http.getresponse().status
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(f"its certificate is not trusted ({error.verify_message})") from None
        except OSError as error:
            raise Unavailable((error.strerror or str(error)).lower()) from None
        except (HTTPException, UnicodeError):
            raise Unavailable("it does not answer as a web server") from None

    def _login(self) -> dict[str, str]:
        """Files are read each time, since secrets get rotated."""
        section, settings = self._section, self._settings
        if settings.username:
            pair = f"{settings.username}:{secret_of(section, settings.password, settings.password_file)}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        token = secret_of(section, settings.token, settings.token_file).strip()
        if not (token.isascii() and token.isprintable()):
            raise UserError(f"{section}: the token is not one line of ASCII")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _load_certificates(self) -> ssl.SSLContext:
        section, settings = self._section, self._settings
        try:
            context = ssl.create_default_context(cafile=settings.ca_file)
        except OSError:
            raise UserError(f"{section}: {settings.ca_file} cannot be read as PEM certificates") from None
        allow_older_certificates(context)
        if settings.cert_file:
            try:
                context.load_cert_chain(settings.cert_file, settings.key_file, "")  # no password would prompt
            except OSError:
                raise UserError(
                    f"{section}: cannot load {settings.cert_file}: it needs its key, unencrypted, both as PEM"
                ) from None
        return context
