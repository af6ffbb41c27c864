"""Frames and arrays through a Stream."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_ad import Stream, UserError
from tests.support.commands import payments

SETTINGS = {"key": "shop", "time": "at", "ignore": "fraud"}
ROWS = payments(700, fault_at=650)


def structured(rows):
    types = [("at", "M8[s]"), ("shop", "S1"), ("amount", "f8"), ("seconds", "f8"), ("fraud", "i1")]
    return np.array([tuple(row.values()) for row in rows], types)


LIBRARIES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, structured])


def cells(frame, name):
    """With None for what is missing."""
    values = frame[name].to_list() if isinstance(frame, pl.DataFrame) else frame[name].tolist()
    return [None if pd.isna(it) else it for it in values]


@LIBRARIES
def test_a_table_scores_as_its_rows_do_and_comes_back_in_its_library(make):
    table, expected = make(ROWS), Stream(**SETTINGS).score(ROWS)
    result = Stream(**SETTINGS).score(table)
    assert result == expected and expected.frame is None
    assert type(result.frame) is type(result.alert_frame) is type(table)
    for name in ("id", "status", "score", "p_value", "anomaly"):
        assert cells(result.frame, name) == [getattr(score, name) for score in expected.scores]
    assert cells(result.frame, "reason")[650].startswith("amount is 1,000,000,000")
    assert [it is not None for it in cells(result.frame, "reason")] == cells(result.frame, "anomaly")
    assert cells(result.alert_frame, "id") == [alert.id for alert in expected.alerts]
    at = cells(result.alert_frame, "id").index("stream/0/650")
    assert cells(result.alert_frame, "field")[at] == "amount"
    started = cells(result.alert_frame, "started_at")[at]
    assert pd.Timestamp(started).timestamp() == ROWS[650]["at"]


@LIBRARIES
def test_an_empty_table_gives_empty_frames_with_every_column(make):
    stream = Stream(**SETTINGS)
    for result in (stream.score(make(ROWS)[:0]), stream.finish()):
        assert cells(result.frame, "anomaly") == cells(result.alert_frame, "summary") == []


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_dead_letters_and_filtered_rows_keep_their_places(make):
    rows = [row | {"at": str(row["at"])} for row in ROWS]
    rows[641]["at"], rows[642]["shop"] = "soon", "test"
    stream = Stream(**SETTINGS, filter={"shop": ["a", "b", "c"]}, outputs={"only_anomalies": True})
    stream.score(make(rows[:640]))
    frame = stream.score(make(rows[640:])).frame
    assert cells(frame, "status")[:4] == ["scored", "dead_letter", "filtered", "scored"]
    assert cells(frame, "reason")[1].startswith("bad_time: at")
    assert cells(frame, "score")[1:3] == [None, None] and cells(frame, "anomaly")[10]


def test_the_types_of_pandas_are_read_as_plain_values():
    plain = [row | {"n": at % 5, "wait": at % 7 * 1.5, 3: at % 2 == 0} for at, row in enumerate(ROWS)]
    for row in plain[::9]:
        row |= dict.fromkeys(["at", "shop", "amount", "n", "wait", 3])
    frame = pd.DataFrame(plain).astype({"shop": "category", "n": "Int64", 3: "boolean"})
    frame["at"] = pd.to_datetime(frame["at"], unit="s", utc=True).dt.tz_convert("Asia/Kolkata")
    frame["wait"] = pd.to_timedelta(frame["wait"], unit="s")
    frame.index = [f"row {at // 2}" for at in range(len(frame))]
    expected, result = Stream(**SETTINGS).score(plain), Stream(**SETTINGS).score(frame)
    assert result == expected == Stream(**SETTINGS).score(frame.to_dict("records"))
    assert result.frame.index.equals(frame.index)


def test_the_types_of_polars_are_read_as_plain_values():
    plain = [row | {"wait": at % 7 * 1.5, "card": {"age": at % 11}} for at, row in enumerate(ROWS)]
    typed = [
        row | {"at": datetime.fromtimestamp(row["at"], UTC), "wait": timedelta(seconds=row["wait"])}
        for row in plain
    ]
    for rows in (plain, typed):
        rows[9] |= {"at": None, "wait": None, "amount": float("nan")}
    frame = pl.DataFrame(typed).with_columns(
        pl.col("shop").cast(pl.Categorical), pl.col("at").dt.convert_time_zone("Asia/Kolkata")
    )
    assert Stream(**SETTINGS).score(frame) == Stream(**SETTINGS).score(plain)


def test_an_index_gives_the_time_and_the_fields_that_settings_name():
    frame, expected = pd.DataFrame(ROWS), Stream(**SETTINGS).score(ROWS).scores
    frame["at"] = pd.to_datetime(frame["at"], unit="s")
    unnamed = frame.set_index("at").rename_axis(None).tz_localize("UTC").tz_convert("America/Lima")
    for indexed in (frame.set_index("at"), unnamed, frame.set_index(["shop", "at"])):
        for settings in (SETTINGS, SETTINGS | {"time": None}):
            result = Stream(**settings).score(indexed)
            assert result.scores == expected and result.frame.index.equals(indexed.index)


def test_arrays_and_series_have_fields_named_for_them():
    amounts, seconds = (np.array([row[name] for row in ROWS]) for name in ("amount", "seconds"))
    pairs = [{"x0": row["amount"], "x1": row["seconds"]} for row in ROWS]
    assert Stream().score(np.column_stack([amounts, seconds])) == Stream().score(pairs)
    expected = Stream().score([{"value": row["amount"]} for row in ROWS])
    assert expected.alerts
    for column in (amounts, pd.Series(amounts), pl.Series(amounts)):
        assert Stream().score(column) == expected


@pytest.mark.parametrize("make", [pd.Series, pl.Series, lambda lines: np.array(lines, object)])
def test_a_column_of_texts_holds_messages(make):
    lines = ["INFO started", None, "INFO stopped"]
    result = Stream(kind="logs").score(make(lines))
    assert cells(result.frame, "status") == ["warming_up", "skipped", "warming_up"]


def test_a_row_of_several_events_shows_its_most_anomalous():
    frame = pd.DataFrame({"items": [ROWS[at : at + 7] for at in range(0, 700, 7)]})
    result = Stream(split="items", fields=["items.amount"]).score(frame)
    assert len(result.frame) == 100
    assert result.frame.loc[92, ["id", "anomaly"]].tolist() == ["stream/0/92/6", True]


def test_windows_have_a_row_each():
    stream = Stream(kind="metrics", time="at", window="5m")
    results = stream.score(pd.DataFrame(ROWS)), stream.finish()
    frame = pd.concat(result.frame for result in results)
    assert frame["id"].tolist() == [score.id for result in results for score in result.scores]
    assert set(frame["time"].diff().dropna()) == {pd.Timedelta("5min")}


def test_a_reason_quotes_nothing_redacted():
    frame = Stream(**SETTINGS, redact="amount").score(pd.DataFrame(ROWS)).frame
    assert "redacted" in frame["reason"][650] and "000" not in frame["reason"][650]


@pytest.mark.parametrize(
    ("table", "error", "cause"),
    [
        (pd.DataFrame({"shp": [1]}), UserError, "key: there is no column 'shop'; did you mean 'shp'"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), UserError, "2 columns are named '1'"),
        (np.zeros((2, 2, 2)), UserError, r"the shape \(2, 2, 2\)"),
        (pl.DataFrame({"shop": [1]}).lazy(), TypeError, r"call collect\(\)"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(table, error, cause):
    with pytest.raises(error, match=cause):
        Stream(key="shop").score(table)


def test_rows_as_lists_or_tuples_are_scored_as_their_array_is():
    array = np.random.default_rng(0).normal(size=(200, 2))
    expected = Stream().score(array).scores
    named = pd.DataFrame(array, columns=["x0", "x1"]).itertuples(index=False)
    for rows in (array.tolist(), list(array), map(tuple, array), named):
        assert Stream().score(rows).scores == expected
    assert Stream().score(array[:, 0].tolist()).scores == Stream().score(array[:, 0]).scores
    assert len(Stream().score([[{"a": 1}, {"a": 2}]]).scores) == 2
    with pytest.raises(UserError, match="from 1 to 2 values"):
        Stream().score([[1], [1, 2]])
