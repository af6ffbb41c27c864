"""What an alert of the `templates` detector says, for each of its signals."""

import math
from collections.abc import Mapping

from stream_ad.kernels import Record
from stream_ad.kinds.logs.detector import Description
from stream_ad.kinds.logs.drain import Template
from stream_ad.kinds.logs.endpoints import FAILING
from stream_ad.kinds.logs.lines import Level, Line
from stream_ad.kinds.logs.sessions import SessionAnomaly, Step
from stream_ad.kinds.text.tokens import FIRST_HASH
from stream_ad.stats.calendar import SECOND
from stream_ad.wording import duration_in_words, expected_in_words, in_words, rounded, shortened

_Templates = Mapping[int, Template]

_MOST_WORDS = 5


def _noun(line: Line) -> str:
    """A line that states no level is not called harmless."""
    return f"{line.level.name} message" if line.has_level or line.level > Level.INFO else "message"


def describe_rare_template(found: Record, template: Template, line: Line, known: _Templates) -> Description:
    count, among = round(found["lines"]), round(found["among"])
    headline = f"new {_noun(line)}"
    if count:
        headline = f"rare {_noun(line)} ({count:,} of the last {among:,} lines)"
    familiar = {word for one in known.values() if one.id < template.id for word in one.first_words}
    words = dict.fromkeys(word for word in template.first_words if word and word[1:] and word not in familiar)
    new = [shortened(word) for word in words if word in line.message][:_MOST_WORDS] or [template.text]
    return Description(
        headline, shortened(line.message), [(word, []) for word in new], line.level >= Level.ERROR
    )


def describe_value(found: Record, template: Template, line: Line, word: str) -> Description:
    low, high, commonest = found[["low", "high", "commonest"]].item()
    usual: list[int | float | str] = []
    if not math.isnan(high):
        usual = [rounded(end, 10 * max(high - low, abs(high) / 10, 1e-9)) for end in (low, high)]
    elif commonest < FIRST_HASH:
        usual = [int(commonest) if commonest.is_integer() else commonest]
    elif commonest in template.codes:
        usual = [shortened(it) for it in [template.first_words[template.codes.index(commonest)]] if it]
    usually = f" (usually {expected_in_words(usual)})" if usual else ""
    detail = f"{in_words(shortened(word))}{usually} in {shortened(line.message)}"
    headline = f"unusual value in a known {_noun(line)}"
    return Description(headline, detail, [(shortened(word), usual)], line.level >= Level.ERROR)


def describe_return(found: Record, template: Template, line: Line) -> Description:
    headline = f"{_noun(line)} is back after {duration_in_words(found['quiet_spell'])}"
    large = line.level >= (Level.ERROR if found["since_return"] > 1 else Level.FATAL)
    return Description(headline, shortened(line.message), [(template.text, [])], large)


def describe_endpoint(found: Record, which: int, endpoint: str, line: Line) -> Description:
    assert line.request
    bad, among, share = (float(found[name][which]) for name in ("bad", "among", "usual_share"))
    figures = f"{bad:,.0f} of its last {among:,.0f} requests; usually {100 * share:.2g}%"
    if which == FAILING:
        detail = f"{endpoint} answered {line.request.status}"
        return Description(f"an endpoint is failing ({figures})", detail, [(endpoint, [])], True)
    usual = float(found["usual_duration"])
    took, usual = rounded(line.request.duration, usual), rounded(usual, usual)
    detail = f"{endpoint} took {in_words(took)}, where 9 in 10 took up to {in_words(usual)}"
    return Description(f"an endpoint is slow ({figures})", detail, [(endpoint, [])], took > 10 * usual)


def describe_burst(found: Record, template: Template, line: Line) -> Description:
    lines, among, usual = found[["burst_lines", "burst_among", "burst_usual"]].item()
    usually = "under 1" if usual < 1 else f"{usual:,.0f}"
    figures = f"{lines:,.0f} of the last {among:,.0f} lines; usually {usually}"
    headline = f"burst of one {_noun(line)} ({figures})"
    return Description(headline, shortened(line.message), [(template.text, [])], line.level >= Level.ERROR)


def describe_silence(found: Record, known: _Templates) -> Description:
    text = _text(int(found["silent_template"]), known)
    silent, gap = (
        duration_in_words(SECOND * found[name]) if found["in_seconds"] else f"{found[name]:,.0f} lines"
        for name in ("silent_for", "usual_gap")
    )
    return Description(
        f"a regular message has stopped (none for {silent}; usually every {gap})", text, [(text, [])], False
    )


def describe_extra_step(anomaly: SessionAnomaly, known: _Templates) -> Description:
    [(number, count)] = anomaly.steps
    step = _text(number, known) + (f" ({count:,} times)" if count > 1 else "")
    return _of_session(f"a session has an extra step ({_share(anomaly)} had it)", anomaly, [step])


def describe_missing_steps(anomaly: SessionAnomaly, known: _Templates) -> Description:
    headline = f"a session stopped short of a step ({_share(anomaly)} did)"
    return _of_session(headline, anomaly, [_missing(step, known) for step in anomaly.steps])


def _missing(step: Step, known: _Templates) -> str:
    return _text(step[0], known) + (f" (only {step[1] - 1} of {step[1]} or more)" if 1 < step[1] <= 8 else "")


def _of_session(headline: str, anomaly: SessionAnomaly, steps: list[str]) -> Description:
    return Description(
        headline, f"{anomaly.session}: {'; '.join(steps)}", [(step, []) for step in steps], False
    )


def _share(anomaly: SessionAnomaly) -> str:
    return f"{anomaly.others:,.0f} of {anomaly.similar:,.0f} similar ones"


def _text(number: int, known: _Templates) -> str:
    return known[number].text if number in known else "(its template has been evicted)"
