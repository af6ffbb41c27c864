"""Where the console is, and the addresses of the pages that alerts and incidents link to."""

from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator

from stream_ad.settings.web import Address

PORT = 9465
LOCAL_URL = f"http://127.0.0.1:{PORT}"


def _at_the_root(url: str) -> str:
    if urlsplit(url).path:
        raise ValueError("write an address with no path, such as https://anomalies.example.com")
    return url


ConsoleAddress = Annotated[Address, AfterValidator(_at_the_root)]


def incident_path(incident_id: str) -> str:
    return f"/incidents/{quote(incident_id)}"


def alert_path(alert_id: str) -> str:
    return f"/alerts/{quote(alert_id)}"
