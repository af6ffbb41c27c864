"""A stream with a harmless pattern that recurs, and faults that feedback must never hide."""

import random

from stream_ad.feedback.labels import parse_id
from stream_ad.feedback.rules import rule_set_of
from stream_ad.models.version import ModelVersion
from stream_ad.offline.config import JobConfig
from stream_ad.offline.feedback import learn_rules
from tests.support.streams import batch_of, pipeline


def sale(generator):
    return {
        "shop": generator.choice("abc"),
        "amount": round(generator.gauss(50, 5), 2),
        "seconds": round(generator.lognormvariate(1, 0.3), 3),
        "items": generator.randint(1, 5),
        "channel": generator.choice(["web", "app", "till"]),
    }


def settlement(generator):
    return sale(generator) | {"amount": round(generator.gauss(900, 60), 2), "channel": "batch"}


FAULTS = {
    "gross in the same field": lambda generator: settlement(generator) | {"amount": 1e6},
    "twice the pattern": lambda generator: settlement(generator) | {"amount": 2000},
    "short of the pattern": lambda generator: settlement(generator) | {"amount": 300},
    "the other way": lambda generator: settlement(generator) | {"amount": -900},
    "on another channel": lambda generator: settlement(generator) | {"channel": "web"},
    "in another field": lambda generator: sale(generator) | {"seconds": 500},
    "along with the pattern": lambda generator: settlement(generator) | {"seconds": 500},
}


def stream(seed, special, every=100):
    """Each special event comes after so many ordinary ones. Also returns their offsets."""
    generator, rows, offsets = random.Random(seed), [], []
    for make in special:
        rows += [*(sale(generator) for _ in range(every)), make(generator)]
        offsets.append(len(rows) - 1)
    return rows, offsets


def model_with_rules(rows, labels, earlier=None, notify=print, **settings):
    """A version that holds the rules from these labels, which are by offset."""
    config = JobConfig("test", pipeline(**settings).settings, None, False, frozenset())
    labels = {parse_id(f"test/0/{offset}"): label for offset, label in labels.items()}
    rule_set = learn_rules(
        config, labels, rule_set_of(earlier), [batch_of(rows)], "{} is absent".format, notify
    )
    return ModelVersion("v0001", config.trained_with, rule_set.as_files())
