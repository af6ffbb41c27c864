import numpy as np

from stream_ad.engine.merge_order import FIRST_KEY, LOOKAHEAD, merge_keys, message_times
from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from tests.support.settings import settings_of

NOW = 1_800_000_000_000


def key_times(times, after=FIRST_KEY):
    return [time for time, _ in merge_keys(np.array(times), np.zeros(len(times), np.int64), after)]


def test_a_message_has_its_first_events_time_but_none_after_its_kafka_stamp():
    values = [b'[{"at":1700000000},{"at":1700000009}]', b"{", b'{"at":1900000000}', b'{"a":1}']
    batch = MessageBatch(values, [0] * 4, range(4), [NOW] * 4)
    timed, untimed = (Pipeline("p", settings_of(topic="t", time=time)) for time in ("at", None))

    assert message_times(timed, batch).tolist() == [1_700_000_000_000, NO_TIME, NOW, NOW]
    assert message_times(untimed, batch).tolist() == [NOW] * 4


def test_rising_times_are_their_own_keys_and_messages_without_one_keep_their_place():
    assert key_times([1, 5, NO_TIME, NO_TIME, 5, 9]) == [1, 5, 5, 5, 5, 9]


def test_a_wild_time_neither_holds_back_nor_hurries_the_others():
    times = list(range(100, 130))
    times[5], times[20] = 10**9, 0
    keys = key_times(times)

    assert keys == sorted(keys)
    assert all(abs(key - usual) <= LOOKAHEAD / 2 for key, usual in zip(keys, range(100, 130), strict=True))


def test_keys_do_not_depend_on_where_a_batch_ends():
    times = np.random.default_rng(0).integers(0, 50, 100) + 3 * np.arange(100)
    first = key_times(times[: 40 + LOOKAHEAD])[:40]

    assert first + key_times(times[40:], (first[-1], 0)) == key_times(times)
