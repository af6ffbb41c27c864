"""An online n-gram model of tokens, with Witten-Bell smoothing, in a table of fixed size.

A key's own counts are interpolated with those of all keys, so a young key leans on the pool by itself.
Every number, id or path is the same token.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.kinds.text.tokens import Tokens, mixed
from stream_ad.state.stateful import Stateful, stored

_BUCKETS, _WAYS = 2**16, 4
_CHECK, _COUNT, _KINDS = range(3)  # an entry: of an n-gram, or of a context and its distinct followers
_UNKNOWN = 2.0**-16  # the probability of a token under no model at all
_HALVE_EVERY = 2**22  # tokens
_VALUE, _START, _END = np.uint64(1), np.uint64(2), np.uint64(3)


class TokenModel(Stateful):
    table = stored("table", np.zeros(0, np.float32))
    tokens = stored("tokens", 0)
    messages = stored("messages", 0)

    def __init__(self, order: int, learning: bool) -> None:
        super().__init__({"order": order})
        self._order, self._learning = order, learning
        self.table = np.zeros((_BUCKETS, _WAYS, 3), np.float32)

    def code_lengths(self, tokens: Tokens, keys: Sequence[str | None]) -> tuple[Floats, Floats]:
        """In bits: each message's mean, with its end as one more token, and each token's own."""
        salts = np.array([zlib.crc32(key.encode()) + 1 if key else 0 for key in keys], np.int64)
        self.messages += len(keys) * self._learning
        self.tokens += len(tokens.codes) * self._learning
        return _code(
            self.table, tokens.first, tokens.codes, tokens.variable, salts, self._order, self._learning
        )

    def maintain(self) -> None:
        if self.tokens >= _HALVE_EVERY:
            self.table[..., _COUNT:] /= 2
            self.tokens //= 2


def costliest(tokens: Tokens, bits: Floats, message: int, most: int) -> list[tuple[str, float]]:
    """The message's oddest words, each with its share of their code length."""
    start, end = tokens.first[message : message + 2].tolist()
    worst: dict[str, float] = {}
    for token in (start + np.argsort(-bits[start:end], kind="stable")).tolist():
        if len(worst) == most or bits[token] < bits[start:end].max() / 2:
            break
        worst.setdefault(tokens.word(token), float(bits[token]))
    return [(word, cost / max(sum(worst.values()), 1e-9)) for word, cost in worst.items()]


@kernel
def _entry(table: Singles, digest: np.uint64, create: bool) -> Singles:
    """A new entry displaces the least counted of its bucket. Unless created, an absent one is empty."""
    bucket, check = table[digest % np.uint64(_BUCKETS)], np.float32(digest >> np.uint64(41)) + 1
    least = 0
    for way in range(_WAYS):
        if bucket[way, _CHECK] == check:
            found: Singles = bucket[way]
            return found
        if bucket[way, _COUNT] < bucket[least, _COUNT]:
            least = way
    entry: Singles = bucket[least]
    if create:
        entry[_CHECK], entry[_COUNT], entry[_KINDS] = check, 0, 0
    return entry if create else entry[:0]


@kernel
def _code(
    table: Singles, first: Ints, codes: Floats, variable: Flags, salts: Ints, order: int, learning: bool
) -> tuple[Floats, Floats]:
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
def _visit(table: Singles, gram: Ints, salt: int, learning: bool) -> float:
    """The probability of the n-gram's last token. When `learning`, counts it instead."""
    probability, history = _UNKNOWN, np.uint64(0)
    for length in range(len(gram)):
        history = mixed(history, gram[-1 - length] if length else _START)
        for pool in range(1 + (salt > 0)):
            context = mixed(history, np.uint64(salt * pool))
            seen = _entry(table, mixed(context, gram[-1]), learning)
            count = seen[_COUNT] if len(seen) else 0.0
            if learning:
                seen[_COUNT] += 1
            total = _entry(table, context, learning)
            if learning:
                total[_COUNT] += 1
                total[_KINDS] += count == 0
            elif len(total):
                kinds = max(total[_KINDS], 1.0)
                probability = (min(count, total[_COUNT]) + kinds * probability) / (total[_COUNT] + kinds)
    return probability
