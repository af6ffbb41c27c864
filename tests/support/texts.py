"""Networks small enough for tests, with no download."""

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


def kitchen(count, seed=0, **fields):
    return [{"text": text, **fields} for text in made_texts(KITCHEN, count, seed)]


def space(count, seed=0, **fields):
    return [{"text": text, **fields} for text in made_texts(SPACE, count, seed)]
