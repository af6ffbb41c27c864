"""Users' names as the labels of Prometheus and Alertmanager."""

import re
from collections.abc import Container, Mapping
from hashlib import blake2b

from stream_ad.limits import QUOTED_CHARACTERS
from stream_ad.wording import shortened


def label_value(text: str) -> str:
    """One that is cut ends in a digest, so that two series never become one."""
    if len(text) <= QUOTED_CHARACTERS:
        return text
    return shortened(text) + blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def valid_names(values: Mapping[str, str], taken: Container[str] = ()) -> dict[str, str]:
    """They refuse a name such as `on-call`. One that is taken gets a prefix, as in a scrape."""
    names = (re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_]", "_", name) for name in values)
    return {
        f"exported_{name}" if name in taken or name.startswith("__") else name: value
        for name, value in zip(names, values.values(), strict=True)
    }
