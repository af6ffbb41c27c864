"""Tells which names are of one family, such as the pods of a deployment or the hosts web-1 and web-2."""

import re
from functools import lru_cache

# A whole word that Kubernetes or a hash made up, or else any number.
_GENERATED = re.compile(r"\b(?:[bcdfghj-np-tv-xz2-9]{5,}|(?=[a-f]*\d)[a-f\d]{4,})\b|\d+", re.ASCII)
# A field that says nothing of what it measures, so that only the key does.
NAMELESS_FIELD = r"(fields\.)?(value|values\.0|gauge|counter)"


@lru_cache(maxsize=16)  # each field of a new key asks
def family_of(name: str) -> str | None:
    """None if no part of the name looks generated.

    >>> family_of("checkout-5dc8d4f9fd-llznp"), family_of("web07"), family_of("lyon")
    ('checkout-*-*', 'web*', None)
    """
    family, parts = _GENERATED.subn("*", name)
    return family if parts else None
