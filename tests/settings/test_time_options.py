import time

import pytest

from stream_ad.errors import UserError
from stream_ad.settings.time_options import parse_time_option


@pytest.mark.parametrize(("text", "seconds"), [("now", 0), ("15m", 900), ("2 hours ago", 7_200)])
def test_a_length_counts_back_from_now(text, seconds):
    assert parse_time_option("--since", text) / 1000 == pytest.approx(time.time() - seconds, abs=5)


def test_a_time_is_taken_as_it_is():
    assert parse_time_option("--since", "1970-01-02T01:00+01:00") == 86_400_000


@pytest.mark.parametrize("text", ["soon", "15", "2026"])
def test_what_is_neither_is_refused(text):
    with pytest.raises(UserError, match="--since takes"):
        parse_time_option("--since", text)
