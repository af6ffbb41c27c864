"""Puts first what tells one message from another, where a log's format buries it."""

import re
from http import HTTPStatus

_STATUSES = {str(status.value): status.name for status in HTTPStatus}
_REQUEST = re.compile(r'"([A-Z]++) (\S++) HTTP/[\d.]{1,3}" (\d{3}) (\d++|-)')
_QUOTED = re.compile(r' "(?:[^"\\]|\\.)*+"?')
_EXCEPTION = re.compile(r"\n(?:Caused by: )?(?:[\w$]++\.)*+(\w{1,80}(?:Error|Exception))(?=:|\r?\n|$)")


def gist(message: str, entry: str) -> str:
    if message.startswith('"') and (request := _REQUEST.match(message)):
        return _response(request)
    if "\n" in entry and (raised := _EXCEPTION.findall(entry)) and raised[-1] not in message:
        # One handler logs every kind of exception with the same words.
        return f"{raised[-1]}: {message}"
    return message


def _response(request: re.Match[str]) -> str:
    """An access log's template is its status. Referrers and browsers vary without end, so they go."""
    method, path, status, size = request.groups()
    rest = _QUOTED.sub("", request.string[request.end() :])
    return f"{_STATUSES.get(status, 'UNNAMED')}: status {status} for {method} {path}, {size} bytes{rest}"
