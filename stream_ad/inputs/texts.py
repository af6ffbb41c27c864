"""A message, of raw bytes or JSON, to documents that each hold a text."""

import re
from collections.abc import Sequence
from typing import Any

from stream_ad import limits
from stream_ad.inputs.formats import Format
from stream_ad.inputs.json_records import STARTS_AS_JSON, read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import Path, covers, format_path, leaves, lookup, parse_path
from stream_ad.inputs.values import as_text

USUAL_FIELDS = (
    "message",
    "msg",
    "log",
    "text",
    "body",
    "content",
    "line",
    "@message",
    "textPayload",
    "event",
)
# What programs call a level, and its standard name. PostgreSQL and Java's own logging translate them.
LOG_LEVELS = {
    name: level
    for level, names in {
        "DEBUG": "TRACE DEBUG FINEST FINER FINE VERBOSE DBG TRC FEIN ОТЛАДКА 调试",
        "INFO": "INFORMATION INFO NOTICE INF LOG INFORMATIONEN HINWEIS INFOS INFORMACIÓN INFORMAZIONI "
        "NOTIFICA INFORMAÇÕES NOTA LOGG NOTIS DZIENNIK СООБЩЕНИЕ ЗАМЕЧАНИЕ ИНФОРМАЦИЯ "
        "情報 信息 日志 정보 로그",
        "WARN": "WARNING WARN WRN WARNUNG AVERTISSEMENT ATTENTION ADVERTENCIA AVVERTENZA ATTENZIONE "
        "ADVERTÊNCIA AVISO VARNING WAARSCHUWING OSTRZEŻENIE UYARI ПРЕДУПРЕЖДЕНИЕ 警告 경고",
        "ERROR": "ERROR SEVERE FAILURE ERR FEHLER SCHWERWIEGEND ERREUR GRAVE ERRORE ERRO FEL ALLVARLIG FOUT "
        "BŁĄD HATA ОШИБКА エラー 重大 错误 严重 오류 심각",
        "FATAL": "FATAL CRITICAL CRIT PANIC ALERT EMERGENCY EMERG FTL PANIK FATALE PANICO PÂNICO FATALT "
        "KATASTROFALNY ВАЖНО ПАНИКА 致命错误",
    }.items()
    for name in names.split()
}
_USUAL_NAMES = [spelt for name in USUAL_FIELDS for spelt in dict.fromkeys((name, name.title(), name.upper()))]
LETTER_OR_DIGIT = re.compile(r"[^\W_]")  # a line without one says nothing
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*+[mK]")  # a terminal's colours, and the erasing that goes with them
_PADDING = " \t\r\n\0"
_MAX_UNDECODABLE = 1 / 8  # a stray byte of another encoding does not make a line binary


class TextReader:
    """A JSON message's documents are its objects. A raw message's one document holds only its text."""

    def __init__(
        self, format: Format, fields: Sequence[str], never: Sequence[str], raw_names: Sequence[str]
    ) -> None:
        """The text is that of `fields`, joined. Without any, it is the first usual field not in `never`.

        A raw message's text goes in the first of `fields`, or else of `raw_names`.
        """
        self._format = format
        self._paths = [parse_path(field) for field in fields]
        excluded = [parse_path(field) for field in never]
        self._usual = [name for name in _USUAL_NAMES if not any(covers(it, (name,)) for it in excluded)]
        free = (name for name in (*raw_names, *self._usual) if name in self._usual)
        self._raw_name = ".".join(self._paths[0]) if fields else next(free, "")

    def read(self, message: bytes) -> list[dict[str, Any]]:
        """Raises Unreadable."""
        if self._format == "text" or (self._format != "json" and not STARTS_AS_JSON.match(message)):
            return [{self._raw_name: _decoded(message)}]
        return read_records(message)

    def require_text(self, document: dict[str, Any]) -> None:
        if not self.text_of(document):
            nulls = (path for path, value in leaves(document) if value is None)
            if self._present(document) or any(path in self._paths for path in nulls):
                raise _empty()
            wanted = ", ".join(map(format_path, self._paths) if self._paths else USUAL_FIELDS)
            raise Unreadable("no_text", f"no text is in any of {wanted}: name its field in `fields`")

    def text_of(self, document: dict[str, Any]) -> str:
        """Cut at the limit: the rest of a longer text is not read."""
        if self._paths:
            values = (lookup(document, path) for path in self._paths)
            return _cleaned("\n".join(as_text(it) for it in values if it is not None))
        for name in self._usual:
            if type(text := document.get(name)) is str and text:
                return _cleaned(text)
        return ""

    def fields_of(self, document: dict[str, Any]) -> list[str]:
        """The fields that `text_of` read."""
        filled = [path for path in self._present(document) if lookup(document, path) != ""]
        return [format_path(path) for path in (filled if self._paths else filled[:1])]

    def _present(self, document: dict[str, Any]) -> list[Path]:
        named = [path for path in self._paths if lookup(document, path) is not None]
        return named if self._paths else [(name,) for name in self._usual if type(document.get(name)) is str]


def _decoded(message: bytes) -> str:
    text = _cleaned(message[: 4 * limits.TEXT_CHARACTERS].decode(errors="replace").removeprefix("\ufeff"))
    if not text:
        raise _empty()
    if "\0" in text or (not text.isascii() and text.count("\ufffd") > _MAX_UNDECODABLE * len(text)):
        raise Unreadable("binary", "the message is not UTF-8 text")
    return text


def _empty() -> Unreadable:
    return Unreadable("empty_text", "the text is empty")


def _cleaned(text: str) -> str:
    """Without what a terminal, a web page or a fixed-width export has added."""
    text = text[: limits.TEXT_CHARACTERS].replace("\xa0", " ")
    return without_colours(text).rstrip(_PADDING)


def without_colours(text: str) -> str:
    return COLOUR_CODE.sub("", text) if "\x1b" in text else text
