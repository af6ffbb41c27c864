"""Networks small enough for tests, with no download."""

import random
import string

from tests.neural.made_text import KITCHEN, SPACE, made_texts

# One text at a time, since a batch's shape may change a score's last bits.
ALONE = {"device": "cpu", "batch_size": 1, "max_wait_ms": 0}
SMALL_DATE = {
    "vocabulary": 256,
    "window": 16,
    "masks": 8,
    "batch_size": 16,
    "steps": 80,
    "learning_rate": 3e-3,
    "warm_up": 640,
    "inference": ALONE,
}

TOPICS = ("billing", "parcel", "refund", "login", "crypto")
USUAL = TOPICS[:3]


def on_topics(count, seed, **shares):
    """Texts of a few words such as `loginxy`. The usual topics split what `shares` leave."""
    dice = random.Random(seed)
    rest = (1 - sum(shares.values())) / len(USUAL)
    shares = dict.fromkeys(USUAL, 0) | shares
    shares |= {topic: rest + shares[topic] for topic in USUAL}
    return [
        {"text": " ".join(topic + "".join(dice.choices(string.ascii_lowercase, k=2)) for _ in range(3))}
        for topic in dice.choices(list(shares), list(shares.values()), k=count)
    ]


def kitchen(count, seed=0, **fields):
    return [{"text": text, **fields} for text in made_texts(KITCHEN, count, seed)]


def space(count, seed=0, **fields):
    return [{"text": text, **fields} for text in made_texts(SPACE, count, seed)]
