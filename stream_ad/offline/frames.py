"""What a program gives a `Stream`, as messages; and columns of results, as that program's kind of frame.

pandas and Polars are optional. Neither is imported unless the caller has already done so.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from numbers import Number
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_ad.errors import UserError
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.inputs.paths import overlaps, parse_path
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import suggestion

Message = Mapping[str, Any] | str | bytes
Columns = dict[str, NDArray[Any]]  # an array of objects holds texts and None
MakeFrame = Callable[[Columns], Any]


@dataclass(frozen=True)
class Rows:
    messages: list[Any]
    columns: list[str] | None = None  # if they are the rows of a table
    timestamps: list[int] | None = None  # these stand in for Kafka's
    make_frame: MakeFrame | None = None  # if they came as a frame or an array
    index: Any = None  # of pandas

    def batch(self, first_offset: int = 0) -> MessageBatch:
        batch = MessageBatch.numbered(list(map(self._encoded, self.messages)), first_offset)
        return batch if self.timestamps is None else replace(batch, timestamps=self.timestamps)

    def _encoded(self, message: Any) -> bytes | None:
        if isinstance(message, str):
            return message.encode(errors="replace")
        if message is None and self.make_frame:
            return None  # a gap in a column of texts, which must not be scored as the word null
        return message if isinstance(message, bytes) else _to_json(message)

    def aligned_frame(self, columns: Columns) -> Any:
        assert self.make_frame
        frame = self.make_frame(columns)
        return frame if self.index is None else frame.set_axis(self.index)


def rows_of(data: Any, settings: PipelineSettings, named: Collection[str]) -> Rows:
    """`named` are the fields that the settings name. Raises TypeError and UserError."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        rows = _of_pandas(pandas, data, settings.time, named)
    elif polars and isinstance(data, polars.DataFrame | polars.Series):
        rows = _of_polars(polars, data)
    elif isinstance(data, np.ndarray):
        rows = _of_array(data)
    elif isinstance(data, Mapping | str | bytes):
        raise TypeError("this takes a list of messages, a frame or an array: put a single message in [ ]")
    elif hasattr(type(data), "columns"):  # iterating over it would give columns
        advice = "call collect()" if hasattr(data, "collect") else "make it a pandas or Polars DataFrame"
        raise TypeError(f"a {type(data).__name__} cannot be read: {advice}")
    else:
        messages = [it._asdict() if hasattr(it, "_asdict") else it for it in data]  # named tuples
        if not _are_rows(messages):
            return Rows(messages)
        rows = _of_array(np.array(messages, object))
    _require_columns(rows, settings)
    return rows


def label_values(column: Iterable[Any]) -> list[Any]:
    """Of a list, an array or a series, as JSON would give them back."""
    if len(getattr(column, "shape", ())) > 1:
        raise UserError(
            "label: give a field's name, or one label for each row in a list, an array or a series"
        )
    return msgspec.json.decode(_to_json(list(column)), type=list)


def _require_columns(rows: Rows, settings: PipelineSettings) -> None:
    """All rows of a table have the same fields, so a misspelt one shows at once."""
    if not (rows.columns and rows.messages) or settings.format not in ("auto", "json"):
        return
    uses = {"key": settings.key, "time": [settings.time] if settings.time else [], "fields": settings.fields}
    for setting, fields in uses.items():
        for field in fields:
            if not any(overlaps(parse_path(field), (name,)) for name in rows.columns):
                raise UserError(f"{setting}: there is no column {field!r}; {suggestion(field, rows.columns)}")


def _table(columns: Sequence[tuple[str, list[Any]]], length: int, make_frame: MakeFrame) -> Rows:
    names = [name for name, _ in columns]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}: give each its own name")
    if length and not names:
        raise UserError("the table has rows, but no columns")
    cells = zip(*(values for _, values in columns), strict=True)
    return Rows([dict(zip(names, row, strict=True)) for row in cells], names, make_frame=make_frame)


def _holds_messages(values: list[Any]) -> bool:
    """A lone column may be of log lines, JSON or pictures, and not of values."""
    return any(isinstance(value, Mapping | str | bytes) for value in values)


def _are_rows(items: list[Any]) -> bool:
    """Numbers, or lists of values, are an array as lists. A list of mappings is a batch in one message."""
    if not items or isinstance(items[0], Number):
        return bool(items) and all(it is None or isinstance(it, Number) for it in items)
    if not all(isinstance(it, list | tuple | np.ndarray) for it in items):
        return False
    if not any(map(len, items)) or any(isinstance(cell, Mapping) for row in items for cell in row):
        return False
    if len(widths := set(map(len, items))) > 1:
        raise UserError(f"the rows have from {min(widths)} to {max(widths)} values: give all the same number")
    return True


def _of_array(array: NDArray[Any]) -> Rows:
    array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    if array.ndim == 1 and array.dtype.names:
        parts = [(name, array[name]) for name in array.dtype.names]
    elif array.ndim == 1:
        if _holds_messages(messages := array.tolist()):
            return Rows(messages, make_frame=_array_frame)
        parts = [("value", array)]
    elif array.ndim == 2 and not array.dtype.names:
        parts = [(f"x{at}", column) for at, column in enumerate(array.T)]
    else:
        raise UserError(f"an array needs a row for each event, and this one has the shape {array.shape}")
    return _table([(name, _array_values(column)) for name, column in parts], len(array), _array_frame)


def _array_values(column: NDArray[Any]) -> list[Any]:
    if column.dtype.kind in "Mm":
        return list(np.ma.filled(column, column.dtype.type("NaT")))
    values: list[Any] = column.tolist()
    if column.dtype.kind == "S":  # numpy's text from a file, which JSON would take for binary
        return [it.decode(errors="replace") if isinstance(it, bytes) else it for it in values]
    return values


def _array_frame(columns: Columns) -> NDArray[Any]:
    frame = np.empty(len(next(iter(columns.values()))), [(name, it.dtype) for name, it in columns.items()])
    for name, column in columns.items():
        frame[name] = column
    return frame


def _of_pandas(pandas: Any, data: Any, time: str | None, named: Collection[str]) -> Rows:
    make_frame, index = partial(_pandas_frame, pandas), data.index
    levels = [index.get_level_values(at) for at in range(index.nlevels)]
    levels = [it.to_timestamp() if isinstance(it, pandas.PeriodIndex) else it for it in levels]
    clock = next((it for it in levels if isinstance(it, pandas.DatetimeIndex)), None)
    timestamps = None
    if clock is not None:
        timestamps = np.where(clock.isna(), NO_TIME, clock.as_unit("ms").asi8).tolist()

    if data.ndim == 2:
        columns = [(_name_of(name), _pandas_values(column)) for name, column in data.items()]
    elif _holds_messages(values := _pandas_values(data)):
        return Rows(values, None, timestamps, make_frame, index)
    else:
        columns = [("value" if data.name is None else _name_of(data.name), values)]
    # A row number is nothing to score, so an index is a field only if a setting asks for it.
    absent = {".".join(parse_path(field)) for field in named} - {name for name, _ in columns}
    for level in levels:
        names = [None if level.name is None else _name_of(level.name), time if level is clock else None]
        if name := next((it for it in names if it in absent), None):
            absent.remove(name)
            columns.append((name, _pandas_values(level)))
    return replace(_table(columns, len(data), make_frame), timestamps=timestamps, index=index)


def _name_of(label: object) -> str:
    """The levels of a column's name make a path."""
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _pandas_values(column: Any) -> list[Any]:
    values: list[Any] = column.tolist()
    for at in np.flatnonzero(column.isna()).tolist():
        values[at] = None
    return values


def _pandas_frame(pandas: Any, columns: Columns) -> Any:
    return pandas.DataFrame(
        {
            name: pandas.to_datetime(it, utc=True) if it.dtype.kind == "M" else it
            for name, it in columns.items()
        }
    )


def _of_polars(polars: Any, data: Any) -> Rows:
    make_frame = partial(_polars_frame, polars)
    if isinstance(data, polars.Series):
        if _holds_messages(messages := data.to_list()):
            return Rows(messages, make_frame=make_frame)
        data = data.to_frame(data.name or "value")
    columns = [
        (it.name, _array_values(it.to_numpy()) if it.dtype == polars.Duration else it.to_list())
        for it in data.get_columns()
    ]
    return _table(columns, len(data), make_frame)


def _polars_frame(polars: Any, columns: Columns) -> Any:
    def series(name: str, column: NDArray[Any]) -> Any:
        if column.dtype.kind == "O":
            return polars.Series(name, column.tolist(), polars.String)
        made = polars.Series(name, column, nan_to_null=True)
        return made.dt.replace_time_zone("UTC") if column.dtype.kind == "M" else made

    return polars.DataFrame([series(name, column) for name, column in columns.items()])


def _plain(value: Any) -> Any:
    """What numpy and pandas put in a record."""
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Period):
            return value.start_time.isoformat()
        if isinstance(value, pandas.Interval):
            return str(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


_to_json = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
