"""`ngram`: an online n-gram model of tokens, with Witten-Bell smoothing, in a table of fixed size.

A key's own counts are interpolated with those of all keys, so a young key leans on the pool by itself.
Every number, id or path is the same token. Logs use the model too, under a scorer of their own.
"""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation
from stream_ad.inputs.events import Events
from stream_ad.kernels import Flags, Floats, Ints, Records, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.kinds.text.source import TextSource, WordAttributions, describe_fields
from stream_ad.kinds.text.tokens import Tokens, mixed, tokenize
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.stats.calibration import KeyedCalibrator

_BUCKETS, _WAYS = 2**16, 4
_ENTRY = np.dtype(  # of an n-gram, or of a context
    [
        ("checksum", np.float32),
        ("count", np.float32),
        ("followers", np.float32),  # of a context: how many distinct tokens have followed it
    ]
)
_UNKNOWN = 2.0**-16  # the probability of a token under no model at all
_HALVE_EVERY = 2**22  # tokens
_VALUE, _START, _END = np.uint64(1), np.uint64(2), np.uint64(3)

# In a script that is written without spaces, each character stands for a word.
_WORD = re.compile(
    r"[\u0e00-\u0eff\u3040-\u9fff]|(?:[^\W\u0e00-\u0eff\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0dff])+"
)
_MAX_WORDS = 1024
_BITS_OF_AN_UNKNOWN_WORD = 16  # the calibration expects scores of about 1
_MIN_TEXTS = 128


class _Messages(NamedTuple):
    first: Ints  # these three as in `Tokens`
    codes: Floats
    variable: Flags
    salts: Ints  # of each message's key, or 0 for none


class TokenModel(Stateful):
    version = 2
    table = stored("table", np.zeros(0, _ENTRY))
    tokens = stored("tokens", 0)
    messages = stored("messages", 0)

    def __init__(self, order: int, learning: bool) -> None:
        super().__init__({"order": order})
        self._order, self._learning = order, learning
        self.table = np.zeros(_BUCKETS * _WAYS, _ENTRY)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["table"] = as_records(saved.shared["table"], _ENTRY).ravel()

    def code_lengths(self, tokens: Tokens, keys: Sequence[str | None]) -> tuple[Floats, Floats]:
        """In bits: each message's mean, with its end as one more token, and each token's own."""
        salts = np.array([zlib.crc32(key.encode()) + 1 if key else 0 for key in keys], np.int64)
        self.messages += len(keys) * self._learning
        self.tokens += len(tokens.codes) * self._learning
        messages = _Messages(tokens.first, tokens.codes, tokens.variable, salts)
        return _code_lengths(self.table, messages, self._order, self._learning)

    def maintain(self) -> None:
        if self.tokens >= _HALVE_EVERY:
            self.table["count"] /= 2
            self.table["followers"] /= 2
            self.tokens //= 2


def costliest(tokens: Tokens, bits: Floats, message: int, most: int) -> list[tuple[str, float]]:
    """The message's least probable words, each with its share of their code length."""
    start, end = tokens.first[message : message + 2].tolist()
    worst: dict[str, float] = {}
    for token in (start + np.argsort(-bits[start:end], kind="stable")).tolist():
        if len(worst) == most or bits[token] < bits[start:end].max() / 2:
            break
        worst.setdefault(tokens.word(token), float(bits[token]))
    return [(word, cost / max(sum(worst.values()), 1e-9)) for word, cost in worst.items()]


@kernel(allocates=False)
def _find(table: Records, digest: np.uint64, create: bool) -> int:
    """The entry's position, or -1 if it is absent. A new one displaces the least counted of its bucket."""
    first = least = int(np.int64(digest % np.uint64(_BUCKETS))) * _WAYS
    checksum = np.float32(digest >> np.uint64(41)) + 1
    for at in range(first, first + _WAYS):
        if table[at]["checksum"] == checksum:
            return at
        if table[at]["count"] < table[least]["count"]:
            least = at
    if not create:
        return -1
    entry = table[least]
    entry["checksum"], entry["count"], entry["followers"] = checksum, 0, 0
    return least


@kernel
def _code_lengths(table: Records, messages: _Messages, order: int, learning: bool) -> tuple[Floats, Floats]:
    first, codes, variable, salts = messages
    means, bits = np.zeros(len(salts)), np.zeros(len(codes))
    for message in range(len(salts)):
        start, count = first[message], first[message + 1] - first[message]
        symbols = np.full(order + count, _START)
        for at in range(count):
            symbols[order - 1 + at] = _VALUE if variable[start + at] else np.uint64(codes[start + at])
        symbols[-1] = _END
        for at in range(count + 1):
            cost = -math.log2(_visit(table, symbols[at : at + order], salts[message], False))
            means[message] += cost / (count + 1)
            if at < count:
                bits[start + at] = cost
        for at in range(count + 1 if learning else 0):
            _visit(table, symbols[at : at + order], salts[message], True)
    return means, bits


@kernel
def _visit(table: Records, gram: Ints, salt: int, learning: bool) -> float:
    """The probability of the n-gram's last token. When `learning`, counts it instead."""
    probability, history = _UNKNOWN, np.uint64(0)
    for length in range(len(gram)):
        history = mixed(history, gram[-1 - length] if length else _START)
        for pool in range(1 + (salt > 0)):
            context = mixed(history, np.uint64(salt * pool))
            if learning:
                _count(table, context, gram[-1])
            else:
                probability = _interpolate(table, context, gram[-1], probability)
    return probability


@kernel(allocates=False)
def _count(table: Records, context: np.uint64, token: np.uint64) -> None:
    ngram = table[_find(table, mixed(context, token), True)]
    is_new = ngram["count"] == 0
    ngram["count"] += 1
    total = table[_find(table, context, True)]
    total["count"] += 1
    total["followers"] += is_new


@kernel(allocates=False)
def _interpolate(table: Records, context: np.uint64, token: np.uint64, lower_order: float) -> float:
    """The token's probability in this context, given that under the lower orders."""
    ngram, total = _find(table, mixed(context, token), False), _find(table, context, False)
    if total < 0:
        return lower_order
    count: float = table[ngram]["count"] if ngram >= 0 else 0.0
    occurrences: float = table[total]["count"]
    followers: float = max(table[total]["followers"], 1.0)
    return (min(count, occurrences) + followers * lower_order) / (occurrences + followers)


class NgramScorer(Scorer):
    def __init__(
        self, settings: PipelineSettings, ngram: NgramSettings, source: TextSource, learning: bool
    ) -> None:
        self.detector_names = ["ngram"]
        self._source, self._learning = source, learning
        self._model = TokenModel(ngram.order, learning)
        key = settings.key_fingerprint if settings.key else None
        self._calibrator = KeyedCalibrator({"method": "ngram", "order": ngram.order}, key)
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return {"ngram.model": self._model, **self._calibrator.sections("text.")}

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        self._fields = self._source.fields_of(documents[-1])
        words = [" ".join(_WORD.findall(self._source.text_of(one).lower())) for one in documents]
        tokens = tokenize(words, np.zeros(len(words), np.int64), _MAX_WORDS)
        means, bits = self._model.code_lengths(tokens, events.keys)
        surprise, own, lasting = self._calibrator.calibrate(
            means / _BITS_OF_AN_UNKNOWN_WORD, slots, self._learning
        )

        def explain(event: int) -> Explanation:
            def attribute(quotable: str, most: int) -> WordAttributions:
                hidden = set(words[event].split()) - set(_WORD.findall(quotable.lower()))
                return [it for it in costliest(tokens, bits, event, most) if it[0] not in hidden]

            return self._source.explain(documents[event], attribute, bool(lasting[event]))

        return Scored(surprise, means[:, None], own, explain)

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning:
            self._model.maintain()
            self._calibrator.refresh()

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        if self._model.messages < _MIN_TEXTS:
            raise UserError(
                f"too few texts to train on: it takes at least {_MIN_TEXTS}, and thousands are better"
            )
        self._calibrator.refresh()
        return {}

    def describe(self) -> list[str]:
        return describe_fields(self._fields)
