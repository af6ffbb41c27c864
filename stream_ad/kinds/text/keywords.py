"""The words that stand for a direction among embeddings, and the alert on a new subject that names them."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from stream_ad.explanations import Explanation, Finding, Reason
from stream_ad.kernels import Singles
from stream_ad.kinds.text.source import WordAttributions
from stream_ad.kinds.text.subjects import Cluster
from stream_ad.redaction import REDACTED
from stream_ad.wording import in_words, shortened

Encode = Callable[[list[str]], Singles]

_WORDS, _CANDIDATES = 5, 32
_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 100


def words_of(text: str) -> list[str]:
    """Those that may say what it is about."""
    from stream_ad.neural.words import split_words  # it needs the `neural` extra

    words = split_words(text.replace(REDACTED, " "), "standard")
    return [word.form for word in words if word.form.isalpha()]


def keywords(counts: Mapping[str, int], direction: Singles, encode: Encode) -> WordAttributions:
    """Of the most frequent words, those whose own vectors point that way."""
    if not (frequent := [word for word, count in Counter(counts).most_common(_CANDIDATES) if count > 0]):
        return []
    weights = np.sqrt([counts[word] for word in frequent]) * (encode(frequent) @ direction)
    best = [at for at in np.argsort(-weights, kind="stable")[:_WORDS].tolist() if weights[at] > 0]
    return [(frequent[at], float(weights[at] / weights[best].sum())) for at in best]


def explain_subject(cluster: Cluster, fields: list[str], encode: Encode) -> Explanation:
    """Its words are in more of its texts than of the other recent ones."""
    excess: Counter[str] = Counter()
    for at, quote in enumerate(cluster.quotes):
        excess.update(dict.fromkeys(words_of(quote), 1 if at in cluster.members else -1))
    found = keywords(excess, cluster.direction, encode)
    reasons = [Reason(fields[0], word, [], round(share, 2)) for word, share in found]
    words = ", ".join(in_words(word) for word, _ in found)
    quotes = dict.fromkeys(
        shortened(it, _EXAMPLE_CHARACTERS) for at in cluster.members if (it := cluster.quotes[at])
    )
    examples = " | ".join(map(in_words, list(quotes)[:_EXAMPLES]))
    name = " with ".join(fields)
    headline = f"{name} has a new subject, in {len(cluster.members)} of the last {len(cluster.quotes)} texts"
    sentence = headline + f": {words}" * bool(words) + f". For example: {examples}" * bool(examples)
    return Explanation([Finding(sentence, reasons, fields, headline=headline)], large=True)
