"""The fields that say which record this is, such as `transaction_id`."""

import re
from itertools import islice
from typing import Any

from stream_ad.inputs.paths import Path, format_path, leaves
from stream_ad.inputs.values import as_text, is_missing
from stream_ad.redaction import Redaction
from stream_ad.wording import shortened

_ID_WORDS = "id|uuid|guid|ref|reference|serial"
_ID_NAME = re.compile(rf"(?i:(^|[_\-. ])({_ID_WORDS}))$|[a-z]({_ID_WORDS.title()}|ID)$")
_SECRET_NAME = re.compile(r"(?i)sess|token|secret|cookie|auth|passw|key|national|tax")
_MOST = 5


def is_named_like_a_secret(path: Path) -> bool:
    return bool(_SECRET_NAME.search(".".join(path)))


def identifiers_of(document: Any, redaction: Redaction) -> dict[str, str]:
    """By name alone: a text that is merely always different may be an address, or a password.

    >>> identifiers_of({"orderId": 7, "email": "a@example.com", "session_id": "x"}, Redaction([]))
    {'orderId': '7'}
    """
    found = (
        (shortened(format_path(path)), shortened(redaction.masked(redaction.scrub(as_text(value), document))))
        for path, value in leaves(document)
        if _ID_NAME.search(path[-1])
        and not (is_missing(value) or redaction.hides(path) or is_named_like_a_secret(path))
    )
    return dict(islice(found, _MOST))
