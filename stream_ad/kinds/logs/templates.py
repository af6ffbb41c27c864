"""The `templates` detector: what a line's template, values, timing and session say about it."""

import math

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs import profiles, wording
from stream_ad.kinds.logs.drain import ID, Drain
from stream_ad.kinds.logs.evidence import ABSENT, Sign
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.profiles import Profiles
from stream_ad.kinds.logs.sessions import Oddity, Sessions
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.kinds.logs.steps import Steps
from stream_ad.kinds.logs.witness import KEY_MATURE_AT, Account, Lines, Testimony, Witness, maturity
from stream_ad.state.stateful import Stateful

# Lines from `page_from` up are severe, and have a history of their own, which deploys do not blunt.
# Errors have one more, which ever new warnings do not blunt.
_SIGNS = {
    "rank": Sign(0.5, pages=False),
    "severe novelty": Sign(0.2, pages=True, novelty=True),
    "new error": Sign(0.05, pages=True, novelty=True),
    "any novelty": Sign(0.03, pages=False),
    "severe burst": Sign(0.2, pages=True, lasts=True),
    "mild burst": Sign(0.03, pages=True, lasts=True),
    "silence": Sign(0.04, pages=True, lasts=True),
    "extra step": Sign(0.5, pages=True),
    "missing step": Sign(0.5, pages=True),
}
_RANK, _SEVERE_NOVELTY, _NEW_ERROR, _ANY_NOVELTY, _SEVERE_BURST, _MILD_BURST, _SILENCE = range(7)
_EXTRA, _MISSING = range(7, 9)

_LOWEST_RANK = -3.9  # with one for each level, all ranks stay below where a tail is extrapolated
_NATS = 4  # of rarity to a unit of size, which makes a tail with no history as slow as rarity's own
_NEWS = 3  # the size that it adds never to have been seen
_ORDINARY_VALUE, _NEW_VALUE = 2.0, 4.5  # rarities
_SURE_SESSIONS = 1000


class Templates(Witness):
    def __init__(self, pipeline: LogPipelineSettings, settings: TemplateSettings, learning: bool) -> None:
        self._severe = int(Level[settings.page_from.upper()])
        # A template holds text, so it must not outlive a change to what is redacted.
        mining = {"similarity": settings.similarity, "redact": pipeline.redact}
        counting = mining | {"page_from": self._severe}
        self._drain = Drain(settings.similarity, mining, learning)
        self._own = Profiles(counting | pipeline.key_fingerprint, keyed=True, learning=learning)
        self._pooled = Profiles(counting, keyed=False, learning=learning) if pipeline.key else None
        self._steps = Steps(mining | {"session": pipeline.session}, learning)
        self._sessions = None
        if pipeline.session:
            self._sessions = Sessions(settings.session_timeout, self._steps, self._steps.fingerprint)
        self.signs = list(_SIGNS.values())[: None if pipeline.session else _EXTRA]
        self._oddities: dict[int, Oddity] = {}

    def sections(self) -> dict[str, Stateful]:
        sections: dict[str, Stateful] = {"drain": self._drain, "own": self._own}
        if self._pooled:
            sections["pooled"] = self._pooled
        if self._sessions is not None:
            sections |= {"steps": self._steps, "sessions": self._sessions}
        return sections

    def examine(self, run: Lines) -> Testimony:
        layouts = self._drain.match(run.tokens, run.levels)
        context = run.times, self._severe, self._drain.templates
        found = self._own.examine(layouts, run.tokens, run.slots, *context)
        own, pooled = found[:, profiles.AMONG] >= KEY_MATURE_AT, found
        if self._pooled:
            pooled = self._pooled.examine(layouts, run.tokens, 0 * run.slots, *context)
        unseen = pooled[:, profiles.COUNT] == 0
        found[~own | unseen, : profiles.BURST] = pooled[~own | unseen, : profiles.BURST]
        self._run, self._found, self._numbers = run, found, layouts[:, ID].astype(np.int64).tolist()

        odd_value = found[:, profiles.VALUE_RARITY]
        novelty = found[:, profiles.RARITY] + np.maximum(odd_value - _ORDINARY_VALUE, 0)
        history = pooled[:, profiles.AMONG] / np.where(run.levels < Level.ERROR, 2, 1)
        news = np.where(unseen, maturity(history), np.clip(odd_value - _NEW_VALUE, 0, 1))
        unusual = np.maximum(novelty, 2 * found[:, profiles.BURST])
        severe, lines = run.levels >= self._severe, np.arange(len(found))

        sizes, occasions = np.full((2, len(found), len(self.signs)), ABSENT)
        sizes[:, _RANK] = _LOWEST_RANK + run.levels + unusual / (unusual + 6)
        sizes[:, _ANY_NOVELTY] = (novelty + np.maximum(run.levels - Level.WARN, 0)) / _NATS + _NEWS * news
        sizes[severe, _SEVERE_NOVELTY] = sizes[severe, _ANY_NOVELTY]
        sizes[lines, _MILD_BURST - severe] = _shown(found[:, profiles.BURST])
        sizes[:, _SILENCE] = _shown(found[:, profiles.SILENCE])
        occasions[severe & (unseen | (news > 0)), _SEVERE_NOVELTY] = 0
        errors = run.levels >= Level.ERROR
        for table in (sizes, occasions):
            table[errors, _NEW_ERROR] = table[errors, _SEVERE_NOVELTY]
        occasions[:, _SEVERE_BURST : _SILENCE + 1] = _shown(found[:, profiles.ENDED])
        if self._sessions is not None:
            self._follow(self._sessions, run, sizes)
        gaps = found[:, profiles.BURST_AMONG] / np.maximum(found[:, profiles.BURST_LINES], 1)
        gaps[found[:, profiles.BURST] == 0] = 0
        templates, trained = self._drain.templates, self._drain.trained
        new = [templates[number].text if number > trained else None for number in self._numbers]
        return Testimony(sizes, occasions, novelty, own & (run.slots > 0), gaps, new)

    def _follow(self, sessions: Sessions, run: Lines, sizes: Floats) -> None:
        self._oddities = {}
        for at, (line, key, time) in enumerate(zip(run.lines, run.keys, run.times.tolist(), strict=True)):
            extra, missing = sessions.observe(line.session, self._numbers[at], key or "", time)
            if oddity := extra or missing:
                sureness = min(math.log1p(oddity.similar) / math.log(_SURE_SESSIONS), 1) ** 2
                sizes[at, _EXTRA if extra else _MISSING] = oddity.rarity * sureness
                self._oddities[at] = oddity

    def subject(self, line: int, sign: int) -> str | None:
        number = self._found[line, profiles.SILENT_TEMPLATE] if sign == _SILENCE else self._numbers[line]
        template = self._drain.templates.get(int(number))
        return template.text if template else None

    def accepted(self, line: int) -> str | None:
        template = self._drain.templates.get(int(self._found[line, profiles.ACCEPTED]))
        return template.text if template else None

    def other_session(self, line: int, sign: int) -> str | None:
        return self._oddities[line].session if sign == _MISSING else None

    def account(self, line: int, sign: int) -> Account:
        found, templates = self._found[line], self._drain.templates
        template = templates[self._numbers[line]]
        if sign in (_EXTRA, _MISSING):
            tell = wording.extra_step if sign == _EXTRA else wording.missing_steps
            return tell(self._oddities[line], templates)
        if sign == _SILENCE:
            return wording.silence(found, templates)
        bursting = 2 * found[profiles.BURST] > found[profiles.RARITY]
        if sign in (_SEVERE_BURST, _MILD_BURST) or (sign == _RANK and bursting):
            return wording.burst(found, template, self._run.lines[line])
        if found[profiles.VALUE_RARITY] > max(found[profiles.RARITY] / 2, _ORDINARY_VALUE):
            token = int(self._run.tokens.first[line] + found[profiles.VALUE_TOKEN])
            return wording.odd_value(found, template, self._run.lines[line], self._run.tokens.word(token))
        return wording.rare_template(found, template, self._run.lines[line], templates)

    def maintain(self, diagnostics: Diagnostics) -> None:
        diagnostics.counts["evicted_templates"] += self._drain.maintain()
        if self._sessions is not None:
            diagnostics.counts["evicted_sessions"] += self._sessions.evicted
            self._sessions.evicted = 0

    def finish_training(self) -> None:
        self._drain.trained = self._drain.made
        if self._sessions is not None:
            self._sessions.forget_all()

    def describe(self) -> list[str]:
        sessions = [] if self._sessions is None else [f"sessions: {len(self._sessions):,}"]
        return [f"templates: {len(self._drain.templates):,}", *sessions]


def _shown(sizes: Floats) -> Floats:
    return np.where(sizes > 0, sizes, ABSENT)
