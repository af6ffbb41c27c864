"""Made-up texts on two subjects that share some words."""

import random
import re

from sklearn.metrics import roc_auc_score


def _words(text):
    return re.findall(r"\w+", text)


KITCHEN = _words("flour butter oven simmer onion garlic recipe dough pepper saucepan whisk roast bake sugar")
SPACE = _words("orbit comet telescope galaxy rocket asteroid planet nebula gravity satellite lunar eclipse")
SHARED = _words("today large small first people work morning slowly")


def made_texts(subject, count, seed=0):
    dice = random.Random(seed)
    return [
        " ".join(dice.choice(subject if dice.random() < 0.6 else SHARED) for _ in range(dice.randint(8, 16)))
        for _ in range(count)
    ]


TRAINING = made_texts(KITCHEN, 300)
UNSEEN = made_texts(KITCHEN, 30, seed=1) + made_texts(SPACE, 30, seed=2)


def auroc(scores):
    """Of scores for UNSEEN."""
    return roc_auc_score([0] * 30 + [1] * 30, scores)


AWKWARD = [
    "",
    " \n",
    "the of",
    "?!",
    "\x00\ud800",
    "[SEP] [PAD]",
    "qqzzx",
    "数据库连接失败",
    "x" * 2_000_000,
    "ab " * 500_000,
]
