import numpy as np

from stream_ad.stats.calendar import month_of


def test_months_agree_with_numpy_at_their_first_and_last_moments():
    months = np.arange("1899-01", "2201-01", dtype="datetime64[M]")
    starts = months.astype("datetime64[ms]").astype(np.int64).tolist()
    for number, start, end in zip(months.astype(np.int64).tolist(), starts, starts[1:], strict=False):
        assert month_of(float(start)) == month_of(end - 1.0) == (number, start, end)
