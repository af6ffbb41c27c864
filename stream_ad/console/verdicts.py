"""Why an event did or did not alert, in words, from its score."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_ad.alerting.alerts import Alert, Member
from stream_ad.console.tables import event_of, millis
from stream_ad.engine.outputs import Score
from stream_ad.engine.scores import CROWDED
from stream_ad.pages.series import farthest_out
from stream_ad.wording import counted, duration_in_words, expected_in_words, in_words

_HOLDS = {
    "direction": "`alerts.direction` lets only changes the other way through",
    "min_change": "the change was smaller than `alerts.min_change`",
    "for": "it had not lasted as long as `alerts.for` asks",
    "min_severity": "it was a warning, and `alerts.min_severity` asks for more",
    "quiet": "it came in a period of `alerts.quiet`",
    "mute": "its entity was muted",
    "warm_up": "it was history from before the pipeline began",
}
_ROUNDING = 0.001  # of a threshold


class Verdict(NamedTuple):
    tone: str  # a CSS class
    title: str
    reason: str
    alert_id: str | None = None


def verdict_of(score: Score, alerts: Sequence[Member]) -> Verdict:
    """`alerts` are those of its key."""
    opened = opened_by(score, alerts)
    if opened and opened.type == "limit":
        return Verdict("alerted", "It alerted", f"It passed a limit: {opened.summary}", opened.id)
    if score.score is None:
        return _unscored(score)
    figures = f"Its score was {score.score:.1f}"
    figures += "" if score.threshold is None else f", and the threshold {score.threshold:.1f}"
    if score.suppressed_by:
        return Verdict(
            "held", "Suppressed by feedback", f"{figures}, but it fitted the rule {score.suppressed_by}."
        )
    if opened:
        return Verdict("alerted", "It alerted", f"{figures}: {opened.summary}", opened.id)
    if score.held_by:
        return Verdict(
            "held", "Held by the policy", f"{figures}, but {_HOLDS.get(score.held_by, score.held_by)}."
        )
    going_on = next((it.alert.id for it in reversed(alerts) if _covers(it, score)), None)
    if score.anomaly and going_on:
        return Verdict(
            "alerted", "Part of an open alert", f"{figures}. Its key had alerted already.", going_on
        )
    if score.anomaly:
        return Verdict(
            "alerted", "An anomaly", f"{figures}. Its alert is not among those that the console has read."
        )
    if score.threshold is not None and score.score > score.threshold + _ROUNDING:
        return Verdict(
            "held", "Too low a level", f"{figures}, but a line of its level does not page: see `page_from`."
        )
    still = " An alert of its key was open at the time." * bool(going_on)
    return Verdict("usual", "Under the threshold", f"{figures}.{_reading(score)}{still}", going_on)


def opened_by(score: Score, alerts: Sequence[Member]) -> Alert | None:
    same_time = (
        it.alert for it in alerts if it.alert.started_at == score.time and it.alert.type != "silence"
    )
    return next((it for it in same_time if str(event_of(it)) == score.id), None)


def _unscored(score: Score) -> Verdict:
    waiting = score.waiting
    if waiting == CROWDED:
        return Verdict(
            "blind",
            "Not watched",
            "Its partition had no room for this key. Raise `memory`, or add partitions and workers.",
        )
    reason = f"It was not judged: {waiting.reason}." if waiting else "It was not judged."
    if waiting and waiting.events:
        seconds = f", or {duration_in_words(1000 * waiting.seconds)}" if waiting.seconds else ""
        reason += f" That takes about {counted(waiting.events, 'more event')}{seconds}."
    return Verdict("warming", "Warming up", reason)


def _covers(member: Member, score: Score) -> bool:
    time, ended = millis(score.time), millis(member.alert.ended_at)
    return time is not None and member.time <= time and (ended is None or time < ended)


def _reading(score: Score) -> str:
    for name in farthest_out(score)[:1]:
        if score.values and (expected := (score.expected or {}).get(name)):
            return f" {name} was {in_words(score.values[name])}; {expected_in_words(expected)} was expected."
    return ""
