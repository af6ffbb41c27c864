"""Who may use the console, and from where."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web

from stream_ad.errors import UserError

COOKIE = "stream-ad-console"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    def __init__(self, host: str, token: str | None) -> None:
        """Raises a UserError unless it is safe to listen on `host`."""
        if token is None and not is_loopback(host):
            raise UserError(
                f"to listen on {host or 'every address'}, the console needs a token: "
                "set STREAM_AD_CONSOLE_TOKEN, or give --token-file"
            )
        if token is not None and len(token) < _SHORTEST_TOKEN:
            raise UserError(f"the token needs at least {_SHORTEST_TOKEN} characters")
        self.session = token and _digest(token)  # what a browser keeps in place of the token

    def is_token(self, given: str) -> bool:
        return bool(self.session) and hmac.compare_digest(_digest(given.strip()), self.session or "")

    def is_signed_in(self, request: web.Request) -> bool:
        if not self.session:
            return True
        kept = request.cookies.get(COOKIE, "")
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_kept = kept.isascii() and hmac.compare_digest(kept, self.session)
        return is_kept or (scheme.lower() == "bearer" and self.is_token(given))

    def refusal(self, request: web.Request) -> str | None:
        """Why a request may be another site's doing."""
        if not self.session and not is_loopback(_name_in(request.host)):  # as in DNS rebinding
            return "Without a token, the console answers only at 127.0.0.1 or localhost."
        if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
            return "This request came from another site, so nothing was changed."
        return None


def _digest(token: str) -> str:
    return hmac.new(token.encode(errors="replace"), b"session", "sha256").hexdigest()


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_same_origin(request: web.Request) -> bool:
    """Every browser sends one of these two headers, and no page can forge them."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    origin = request.headers.get("Origin")
    return origin is None or origin.partition("://")[2] == request.host
