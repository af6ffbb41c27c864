"""Bearer tokens for SASL/OAUTHBEARER: from an OIDC server by client credentials, or from Amazon's signer."""

import asyncio
import base64
import http.client
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from urllib.parse import quote_plus, urlencode, urlsplit, urlunsplit

import msgspec
from aiokafka.abc import AbstractTokenProvider

from stream_ad.errors import UserError

Fetch = Callable[[], tuple[str, float]]  # a token, and when it expires in seconds since 1970

_SECONDS = 4  # less than a broker gets to answer, so that the cause is told
_LONGEST_ANSWER = 2**20
_RENEWED_AFTER = 0.5  # of its life, so that a connection that it opens lasts a while


class NoToken(OSError):
    """The clients take it for a failed connection, and try again."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One token for all of a process's clients."""

    def __init__(self, fetch: Fetch, extensions: Mapping[str, str]) -> None:
        self._fetch, self._extensions, self._lock = fetch, dict(extensions), threading.Lock()
        self._token, self._expires_at, self._renew_at = "", 0.0, 0.0

    def current(self) -> tuple[str, float]:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, self._expires_at = self._fetch()
                    self._renew_at = now + _RENEWED_AFTER * (self._expires_at - now)
                except NoToken:
                    if time.time() >= self._expires_at:
                        raise
            return self._token, self._expires_at

    async def token(self) -> str:
        return (await asyncio.to_thread(self.current))[0]

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def for_librdkafka(self, _: str | None) -> tuple[str, float, str, dict[str, str]]:
        return *self.current(), "stream-ad", self._extensions


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300


def from_oidc(url: str, client: str, secret: str, scope: str | None, context: ssl.SSLContext) -> Fetch:
    """No redirect is followed, since the secret would go along."""
    address = urlsplit(url)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        raise UserError("write sasl.oauthbearer.token.endpoint.url as https://HOST/PATH, with no login in it")
    login = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "Content-Type": "application/x-www-form-urlencoded"}
    form = urlencode({"grant_type": "client_credentials"} | ({"scope": scope} if scope else {}))
    secure = partial(http.client.HTTPSConnection, context=context)
    connect = secure if address.scheme == "https" else http.client.HTTPConnection

    def fetch() -> tuple[str, float]:
        began, server = time.time(), f"the token server at {address.netloc}"
        try:
            with closing(connect(address.netloc, timeout=_SECONDS)) as connection:
                connection.request(
                    "POST", urlunsplit(("", "", address.path or "/", address.query, "")), form, headers
                )
                answer = connection.getresponse()
                body = answer.read(_LONGEST_ANSWER)
        except (OSError, http.client.HTTPException) as error:
            raise NoToken(f"cannot reach {server} ({error})") from None
        if answer.status != 200:
            hint = "; check the client's id, secret and scope" if answer.status in (400, 401, 403) else ""
            raise NoToken(f"{server} answered {answer.status}{hint}")
        try:
            grant = msgspec.json.decode(body, type=_Grant, strict=False)
        except msgspec.DecodeError:
            raise NoToken(f"{server} gave no access token; check its address") from None
        return grant.access_token, began + grant.expires_in

    return fetch


def from_aws(region: str) -> Fetch:
    """Signed with the credentials that Amazon's own tools would find."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise UserError("AWS_MSK_IAM needs the `msk` extra: pip install '.[msk]' in the checkout") from None

    def fetch() -> tuple[str, float]:
        try:
            token, milliseconds = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:  # botocore has many, and with no credentials it is an AttributeError
            raise NoToken(f"no AWS credentials could sign a token ({type(error).__name__})") from None
        return token, milliseconds / 1000

    return fetch
