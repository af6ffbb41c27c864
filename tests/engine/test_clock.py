import numpy as np

from stream_ad.engine.clock import Clock


def test_only_a_busy_and_mature_stream_is_maintained_less_often():
    def interval_after(events, millis_apart, relaxes=True):
        clock = Clock(relaxes)
        while clock.events < events:
            clock.advance(
                ((clock.events + np.arange(clock.until_maintenance)) * millis_apart).astype(np.int64)
            )
            clock.maintain()
        return clock.interval

    assert interval_after(40_000, 0.1) > interval_after(20_000, 0.1)
    assert interval_after(20_000, 0.1) == interval_after(40_000, 10) == interval_after(40_000, 0.1, False)
