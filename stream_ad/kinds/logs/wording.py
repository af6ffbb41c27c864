"""The findings of `templates`, in words."""

import math
from collections.abc import Mapping

from stream_ad.kernels import Floats
from stream_ad.kinds.logs import profiles
from stream_ad.kinds.logs.drain import Template
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.lines import Line
from stream_ad.kinds.logs.sessions import Oddity
from stream_ad.kinds.logs.steps import Step
from stream_ad.kinds.logs.witness import Account
from stream_ad.kinds.text.tokens import FIRST_HASH
from stream_ad.wording import duration_in_words, expected_in_words, in_words, rounded, shortened

Known = Mapping[int, Template]

_MOST_WORDS = 5


def rare_template(found: Floats, template: Template, line: Line, known: Known) -> Account:
    count, among = round(found[profiles.COUNT]), round(found[profiles.AMONG])
    headline = f"new {line.level.name} message"
    if count:
        headline = f"rare {line.level.name} message ({count:,} of the last {among:,} lines)"
    familiar = {word for one in known.values() if one.id < template.id for word in one.first_words}
    words = dict.fromkeys(word for word in template.first_words if word and word[1:] and word not in familiar)
    odd = [shortened(word) for word in words if word in line.message][:_MOST_WORDS] or [template.text]
    return Account(headline, shortened(line.message), [(word, []) for word in odd], line.level >= Level.ERROR)


def odd_value(found: Floats, template: Template, line: Line, word: str) -> Account:
    low, high = float(found[profiles.VALUE_LOW]), float(found[profiles.VALUE_HIGH])
    usual: list[int | float | str] = []
    if not math.isnan(high):
        usual = [rounded(end, 10 * max(high - low, abs(high) / 10, 1e-9)) for end in (low, high)]
    elif low < FIRST_HASH:
        usual = [int(low) if low.is_integer() else low]
    elif low in template.codes:
        usual = [shortened(it) for it in [template.first_words[template.codes.index(low)]] if it]
    usually = f" (usually {expected_in_words(usual)})" if usual else ""
    detail = f"{in_words(shortened(word))}{usually} in {shortened(line.message)}"
    headline = f"unusual value in a known {line.level.name} message"
    return Account(headline, detail, [(shortened(word), usual)], line.level >= Level.ERROR)


def burst(found: Floats, template: Template, line: Line) -> Account:
    lines, among, usual = found[profiles.BURST_LINES : profiles.SILENCE].tolist()
    usually = "under 1" if usual < 1 else f"{usual:,.0f}"
    figures = f"{lines:,.0f} of the last {among:,.0f} lines; usually {usually}"
    headline = f"burst of one {line.level.name} message ({figures})"
    return Account(headline, shortened(line.message), [(template.text, [])], line.level >= Level.ERROR)


def silence(found: Floats, known: Known) -> Account:
    text = _text(int(found[profiles.SILENT_TEMPLATE]), known)
    silent, gap = (
        duration_in_words(1000 * found[at]) if found[profiles.IN_SECONDS] else f"{found[at]:,.0f} lines"
        for at in (profiles.SILENT_FOR, profiles.USUAL_GAP)
    )
    return Account(
        f"a regular message has stopped (none for {silent}; usually every {gap})", text, [(text, [])], False
    )


def extra_step(oddity: Oddity, known: Known) -> Account:
    [(number, count)] = oddity.steps
    step = _text(number, known) + (f" ({count:,} times)" if count > 1 else "")
    return _session(f"a session has an extra step ({_share(oddity)} had it)", oddity, [step])


def missing_steps(oddity: Oddity, known: Known) -> Account:
    headline = f"a session stopped short of a step ({_share(oddity)} did)"
    return _session(headline, oddity, [_missing(step, known) for step in oddity.steps])


def _missing(step: Step, known: Known) -> str:
    return _text(step[0], known) + (f" (only {step[1] - 1} of {step[1]} or more)" if 1 < step[1] <= 8 else "")


def _session(headline: str, oddity: Oddity, steps: list[str]) -> Account:
    return Account(headline, f"{oddity.session}: {'; '.join(steps)}", [(step, []) for step in steps], False)


def _share(oddity: Oddity) -> str:
    return f"{oddity.others:,.0f} of {oddity.similar:,.0f} similar ones"


def _text(number: int, known: Known) -> str:
    return known[number].text if number in known else "(its template has been evicted)"
