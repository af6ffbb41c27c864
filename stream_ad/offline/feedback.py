"""Finds labelled events by their ids, and learns rules from them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import CorruptState, UserError
from stream_ad.feedback.features import FeatureExtractor, Observation, require_feedback
from stream_ad.feedback.labels import EventId, Labels
from stream_ad.feedback.learning import RuleLearner
from stream_ad.feedback.rules import FORMAT, Rule, RuleSet, is_compatible, rule_set_of
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.registry import kind_for
from stream_ad.models.folder import MANIFEST, load_model, save_model, version_folders
from stream_ad.models.version import ModelVersion
from stream_ad.offline.config import JobConfig
from stream_ad.offline.features import FeatureReader
from stream_ad.offline.sampling import Reservoir
from stream_ad.redaction import REDACTED
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.stats.calendar import MINUTES_A_DAY
from stream_ad.wording import counted, in_words

_SAMPLE, _MIN_SAMPLED = 50_000, 128
_FOLLOWED = 512  # of the key's events after a labelled one
_MAX_LISTED = 5


def newest_version(*folders: Path | None) -> ModelVersion | None:
    """As a worker would choose it, from the first folder that has one."""
    for version in (version for folder in folders if folder for version in version_folders(folder)):
        if (version / MANIFEST).is_file():
            with suppress(CorruptState):
                return load_model(version)
    return None


def earlier_rules(config: JobConfig, earlier: ModelVersion | None, notify: Callable[[str], None]) -> RuleSet:
    """Those of the version before, unless the pipeline's events have come to mean something else."""
    rule_set = rule_set_of(earlier)
    if earlier and rule_set.examples and not is_compatible(earlier.pipeline, config.settings):
        cause = "they are for another kind or key, or other features"
        notify(f"the rules from feedback of {earlier.name} are not kept: {cause}")
        return RuleSet(FORMAT)
    if (
        earlier
        and rule_set.encoder
        and rule_set.encoder != FeatureExtractor(kind_for(config.settings)).encoder
    ):
        notify(f"the rules from feedback of {earlier.name} are for another encoder: only its labels are kept")
        return RuleSet(FORMAT, examples=rule_set.examples)
    return rule_set


def save_rules(
    config: JobConfig, folder: Path, earlier: ModelVersion | None, rule_set: RuleSet
) -> ModelVersion:
    """With the very same reference as before, if any, so that workers keep their state."""
    reference = earlier.reference if earlier else None
    files = {**(reference.files if reference else {}), **rule_set.as_files()}
    if reference is None:
        return save_model(folder, config.trained_with, files)
    try:  # what a worker would refuse is refused now
        Pipeline(config.name, config.settings, reference).start()
    except UserError as error:
        advice = "--refit fits a new one" if config.from_topology else f"--model {folder} takes its settings"
        raise UserError(f"{error}; {advice}") from None
    return save_model(folder, reference.pipeline, files)


def learn_rules(
    config: JobConfig,
    labels: Labels,
    earlier: RuleSet,
    batches: Iterable[MessageBatch],
    why_absent: Callable[[EventId], str],
    notify: Callable[[str], None],
) -> RuleSet:
    """Events that `earlier` has kept need not be in the batches any more."""
    all_labels = {it.id: it.is_anomaly for it in earlier.examples} | {
        str(it): label for it, label in labels.items()
    }
    kept = {it.id: it for it in earlier.examples}
    wanted = {event for event, label in labels.items() if label is not None and str(event) not in kept}
    withdrawn = [name for name, label in all_labels.items() if label is None]
    if len(withdrawn) == len(all_labels):
        return RuleSet(FORMAT, withdrawn=withdrawn)
    require_feedback(config.name, config.settings)
    found, sample = _search(config, wanted, batches)
    missing = [why_absent(event) for event in labels if event in wanted and str(event) not in found]
    if not found and all(all_labels[name] is None for name in kept):
        raise UserError(f"no labelled event was found: {missing[0]}")
    for absence in missing[:_MAX_LISTED]:
        notify(f"a label is passed over: {absence}")
    if len(missing) > _MAX_LISTED:
        notify(f"so are {len(missing) - _MAX_LISTED:,} more")
    if len(sample) < _MIN_SAMPLED:
        raise UserError(f"it takes {_MIN_SAMPLED} events to tell what is usual, and there are {len(sample)}")

    learner = RuleLearner(FeatureExtractor(kind_for(config.settings)), sample, list(found.values()))
    kept |= {name: learner.labelled_event(name, followed) for name, followed in found.items()}
    examples = [
        replace(kept[name], is_anomaly=label)
        for name, label in all_labels.items()
        if name in kept and label is not None
    ]
    return replace(learner.rule_set(examples), withdrawn=withdrawn)


def _search(
    config: JobConfig, wanted: set[EventId], batches: Iterable[MessageBatch]
) -> tuple[dict[str, list[Observation]], list[Observation]]:
    """The wanted events, each with its key's next ones; and a sample of all events."""
    pipeline = Pipeline(config.name, config.settings)
    extractor, reader = FeatureExtractor(pipeline.kind), FeatureReader(pipeline)
    origins = {(event.partition, event.offset) for event in wanted}
    found: dict[str, list[Observation]] = {}
    following: dict[str | None, list[list[Observation]]] = {}
    latest: dict[str | None, tuple[Any, int]] = {}
    sample: Reservoir[Observation] = Reservoir(_SAMPLE)
    for batch in batches:
        events = reader.read(batch)
        columns = (
            extractor.extract(events),
            events.keys,
            events.times.tolist(),
            events.sources,
            events.indexes,
        )
        for features, key, time, source, index in zip(*columns, strict=True):
            origin = batch.partitions[source], batch.offsets[source]
            sample.add(observation := Observation(features, key, time, origin[0], latest.get(key)))
            if extractor.is_series:
                latest[key] = features, time
            if origin in origins and (event := EventId(config.name, *origin, index)) in wanted:
                following.setdefault(key, []).append(found.setdefault(str(event), []))
            if runs := following.get(key):
                for run in runs:
                    run.append(observation)
                if len(runs[0]) > _FOLLOWED:
                    del runs[0]
    return found, sample.items()


def describe_rules(config: JobConfig, rule_set: RuleSet) -> Iterator[str]:
    true = sum(example.is_anomaly for example in rule_set.examples)
    false = len(rule_set.examples) - true
    yield f"Feedback: {counted(len(rule_set.rules), 'rule')} from {false:,} false and {true:,} true labels"
    extractor = FeatureExtractor(kind_for(config.settings))
    for rule in rule_set.rules:
        yield f"  {rule.name}  {rule_in_words(rule, config.settings)}"
        yield f"      from {counted(len(rule.labels), 'label')}; it fits {rule.share:.2%} of the other events"
    if counters := {it.path for rule in rule_set.rules for it in rule.conditions} & set(rule_set.counters):
        names = ", ".join(map(extractor.redaction.public_name, sorted(counters)))
        yield f"  Counters are given as a rate a second: {names}"
    ruled = {name for rule in rule_set.rules for name in rule.labels}
    if unruled := [example.id for example in rule_set.examples if example.id not in ruled]:
        listed = ", ".join(unruled[:_MAX_LISTED]) + ", ..." * (len(unruled) > _MAX_LISTED)
        yield f"  No rule for {listed}: too like ordinary events, or like those with the other label"


def rule_in_words(rule: Rule, settings: PipelineSettings) -> str:
    return " and ".join(_clauses(rule, FeatureExtractor(kind_for(settings)), settings.hides_time))


def _clauses(rule: Rule, extractor: FeatureExtractor, hides_time: bool) -> Iterator[str]:
    if rule.keys is not None:
        listed = [in_words(key) if key else "missing" for key in rule.keys[:_MAX_LISTED]]
        yield f"the key is {' or '.join(listed)}{' or ...' * (len(rule.keys) > _MAX_LISTED)}"
    yield extractor.describe(rule.conditions)
    if rule.hours and hides_time:
        yield f"the time of day is {REDACTED}"
    elif rule.hours:
        ends = np.cumsum(rule.hours) % MINUTES_A_DAY
        yield "it is {} to {} UTC".format(*(f"{end // 60:02}:{end % 60:02}" for end in ends.tolist()))
    if not rule.raises:
        usual = "" if extractor.is_text else "all else is as usual, and "
        yield f"{usual}there are at most {rule.longest_burst:,} in a burst"
