import numpy as np
import pytest

from stream_ad.fields.rules import FieldRules
from stream_ad.fields.schema import usable_fields
from stream_ad.redaction import Redaction
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.examples import Examples


@pytest.fixture(scope="session")
def every_field():
    return FieldRules([], [], {}, Redaction(()))


@pytest.fixture(scope="session")
def examples_of(every_field):
    def examples_of(rows, target, weights=None):
        weights = np.ones(len(rows)) if weights is None else weights
        fields = usable_fields(rows, every_field)
        return Examples(EventColumns(rows), fields, ["fault"], np.where(target, 0, -1), weights)

    return examples_of
