"""The end of a demo: each planted fault with its alerts, and every alert that no fault explains."""

from collections.abc import Iterator, Sequence

from stream_ad.alerting.alerts import Alert
from stream_ad.demo.scenarios import Scenario
from stream_ad.wording import counted

_MOST_SHOWN = 3  # alerts under one heading; the rest are counted
_INDENT = " " * 8


def summary(scenarios: Sequence[Scenario], alerts: Sequence[Alert]) -> Iterator[str]:
    # An alert fires again when it escalates.
    fired = sorted({it.id: it for it in alerts if it.status == "firing"}.values(), key=_when)
    planted = {it.pipeline: it.faults for it in scenarios if it.faults is not None}
    faults = sorted((fault for some in planted.values() for fault in some), key=lambda it: it.order)
    caught: dict[str, list[Alert]] = {fault.story: [] for fault in faults}
    false, unlabelled = [], []
    for alert in fired:
        if alert.pipeline not in planted:
            unlabelled.append(alert)
        elif cause := next((it for it in planted[alert.pipeline] if it.explains(alert)), None):
            caught[cause.story].append(alert)
        else:
            false.append(alert)

    with_date = len({_when(it)[:10] for it in fired}) > 1
    yield "What was planted, and the alerts that the worker sent:"
    for story, found in caught.items():
        yield f"{'Caught' if found else 'MISSED':{len(_INDENT)}}{story}"
        yield from _alert_lines(found, with_date)
    for heading, others in (("False alarms:", false), ("Alerts on data that has no labels:", unlabelled)):
        if others:
            yield heading
            yield from _alert_lines(others, with_date)
    hits = sum(map(bool, caught.values()))
    yield ""
    yield f"Caught {hits} of {counted(len(caught), 'fault')}, with {counted(len(false), 'false alarm')}."


def _when(alert: Alert) -> str:
    return alert.started_at or ""


def _alert_lines(alerts: Sequence[Alert], with_date: bool) -> Iterator[str]:
    for alert in alerts[:_MOST_SHOWN]:
        when = _when(alert)[0 if with_date else 11 : 19].replace("T", " ") or f"event {alert.offset}"
        yield f"{_INDENT}{when}  {alert.severity.upper():8}  {alert.key or alert.pipeline}: {alert.summary}"
    if len(alerts) > _MOST_SHOWN:
        yield f"{_INDENT}and {len(alerts) - _MOST_SHOWN} more"
