import json
import random
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.detectors import registry
from stream_ad.errors import UserError
from stream_ad.kinds.registry import KINDS, kind_named
from stream_ad.kinds.text.settings import DateDetectorSettings
from stream_ad.settings import Settings
from stream_ad.settings.alerts import AlertSettings
from stream_ad.settings.detectors import DetectorChoice
from stream_ad.settings.pipeline import output_topics
from stream_ad.topology.document import Document
from stream_ad.topology.loading import load_topology
from stream_ad.topology.schema import Topology, pipeline_settings
from tests.support.fuzz import mutate

START = "app: shop\npipelines:\n  payments:\n    topic: payments\n"
PAGES = Path(__file__).parents[2] / "docs/reference"
REFERENCE = (PAGES / "topology.md").read_text() + (PAGES / "detectors.md").read_text()
EXAMPLE = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)[0]


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "t.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_topology(tmp_path / "t.yaml")

    return load


@pytest.fixture
def pipeline(load):
    return lambda *lines: load(START + "".join(f"    {line}\n" for line in lines)).pipelines["payments"]


def sections(base):
    for section in base.__subclasses__():
        if section.__module__.startswith("stream_ad.") and section is not DetectorChoice:
            yield section
        yield from sections(section)


def test_the_reference_has_a_working_example_and_every_key(load):
    assert load(EXAMPLE).pipelines["payments"].key == ("merchant.id",)
    for kind in KINDS:  # their settings are imported at first use
        kind_named(kind)
    for name in list(registry.SETTINGS):
        registry.lookup(name)
    found = set(sections(Settings))
    assert {Topology, AlertSettings, DateDetectorSettings} <= found
    keys = {it.alias or key for section in found for key, it in section.model_fields.items()}
    keys |= set(registry.SETTINGS)
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", REFERENCE)] == [], "add to docs/reference"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_topology(load, encoding):
    assert load(EXAMPLE.replace("\n", "\r\n").encode(encoding)) == load(EXAMPLE)


def test_outputs_are_named_after_the_pipeline_unless_given(pipeline):
    topics = output_topics("p", pipeline("outputs: {alerts: pager}"))
    assert (topics.scores, topics.alerts, topics.dead_letters) == ("p.scores", "pager", "p.dead-letters")


def test_words_and_digits_that_yaml_would_convert_stay_names(pipeline):
    read = pipeline("ignore: [no, on, 007, 1.10, 2026-01-01]", "learn: no", "alerts: {labels: {tier: 1}}")
    assert read.ignore == ("no", "on", "007", "1.10", "2026-01-01")
    assert (read.learn, read.alerts.labels) == (False, {"tier": "1"})


def test_a_key_without_a_value_has_its_default(pipeline):
    assert pipeline("alerts:", "detectors:", "key:") == pipeline()


def test_a_model_is_found_beside_the_topology(pipeline, tmp_path):
    assert pipeline("model: models/a").model == tmp_path / "models/a"


def test_pipelines_can_share_settings_through_anchors(load):
    topology = load(f"x-common: &common {{key: id, time: t}}\n{START}    <<: *common\n    time: at\n")
    assert (topology.pipelines["payments"].key, topology.pipelines["payments"].time) == (("id",), "at")


@pytest.mark.parametrize(
    ("budget", "per_second", "per_event"),
    [
        ("1/week", 1 / 604_800, None),
        ("5 per day", 5 / 86_400, None),
        ("2/12h", 2 / 43_200, None),
        ("1e-4", None, 1e-4),
        ("1/1000", None, 1e-3),
        ("{per_event: 0.01, per_second: 1}", 1, 0.01),
    ],
)
def test_a_budget_is_a_rate_or_a_share(pipeline, budget, per_second, per_event):
    read = pipeline(f"alerts: {{false_alarms: {budget}}}").alerts.false_alarms
    assert (read.per_second, read.per_event) == (per_second, per_event)


def test_variables_fill_values_and_are_never_read_as_yaml(pipeline, monkeypatch):
    monkeypatch.setenv("FIELD", "a: [b] #c ${K}")
    monkeypatch.setenv("K", "7")
    monkeypatch.setenv("EMPTY", "")
    read = pipeline("time: ${FIELD}", "key: x${EMPTY:-y}$${z}", 'detectors: [{knn: {k: "${K}"}}] # ${UNSET}')
    assert (read.time, read.key, read.detectors[0].settings.k) == ("a: [b] #c ${K}", ("xy${z}",), 7)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ignroe: [a]", "payments.ignroe: unknown key; did you mean 'ignore'?"),
        ("kind: record", "payments.kind: not a valid choice; did you mean 'records'?"),
        ("topic: again", "payments.topic: this key is already on line 4"),
        ("detectors: [iforrest]", "detectors[0]: unknown detector 'iforrest'; did you mean 'iforest'?"),
        ("detectors: [lof, {knn: {windw: 9}}]", "[1].knn.windw: unknown key; did you mean 'window'?"),
        ("detectors: {knn: {k: 0}}", "knn.k: must be greater than or equal to 1"),
        ("detectors: [knn, knn]", "knn is listed twice"),
        ("detectors: date", "unknown detector 'date'"),
        ("session: id=.", "this is for `kind: logs`"),
        ("format: text", "records need fields"),
        ("alerts: {false_alarms: 5}", "false_alarms: write a rate such as 1/week"),
        ("alerts: {false_alarms: 1/0d}", "false_alarms: write a rate such as 1/week"),
        ("alerts: {false_alarms: 1/day, top_percent: 1}", "either top_percent or false_alarms"),
        ("alerts: {labels: {a: {feild: b}}}", "labels.a.feild: unknown key; did you mean 'field'?"),
        ("outputs: {scores: payments}", "outputs.scores: payments is already the input of payments"),
        ("outputs: {alerts: payments.scores}", "payments.scores is already used for scores"),
        ("key: a..b", "is not a field path"),
        ("routing: always", "routing needs a `key`"),
        ("memory: 5", "memory: must be greater than or equal to 1048576"),
        ("time: ${STREAM_AD_UNSET}", "the environment variable STREAM_AD_UNSET is empty or not set"),
        ("time: ${oops", "write a variable as ${NAME}"),
        ("key: [${A}]", "put a variable in quotes"),
        ("\tkey: a", "no tabs"),
        ("key:\xa0a", "no-break space"),
        ("```", "code fence"),
        ("key: !!python/name:os.system", "tags are not supported"),
        ("key: &a [*a]", "does an alias hold itself?"),
    ],
)
def test_a_mistake_gets_its_file_line_place_and_cause(pipeline, line, message):
    with pytest.raises(UserError, match=rf"^\S+t\.yaml:5: .*{re.escape(message)}"):
        pipeline(line)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["kind: logs", "session: id=("], "session: not a regular expression"),
        (["kind: logs", "sesion: id"], "did you mean 'session'"),
        (["kind: text", "images: {size: 64}"], "this is for `kind: images`"),
        (["kind: text", "detectors: templates"], "unknown detector 'templates'"),
        (["kind: text", "detectors: [embedding, lof, date]"], "date cannot share a pipeline with embedding"),
        (["kind: text", "detectors: {date: {warmup: 1}}"], "did you mean 'warm_up'?"),
        (["kind: logs", "detectors: date", "session: id=."], "sessions need `templates`"),
    ],
)
def test_detectors_must_fit_the_kind_and_each_other(pipeline, lines, message):
    with pytest.raises(UserError, match=re.escape(message)):
        pipeline(*lines)


def test_an_encoder_s_folder_is_relative_to_the_topology(pipeline, tmp_path):
    [chosen] = pipeline("kind: text", "detectors: {embedding: {encoder: ./minilm}}").detectors
    assert chosen.settings.encoder == str(tmp_path / "minilm")


@pytest.mark.parametrize(
    "kafka",
    [
        "{password: hunter2}",
        "{password:hunter2}",
        "{brokers: [hunter2]}",
        "{brokers: *hunter2}",
        "{brokers: !hunter2 x}",
        '{brokers: "hunter2}',
        '{session_timeout: "${SECRET}"}',
    ],
)
def test_errors_do_not_repeat_what_may_be_a_secret(load, monkeypatch, kafka):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(UserError) as refusal:
        load(f"{START}kafka: {kafka}\n")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "needs the keys"),
        ("app: a\n", "pipelines: this key is required"),
        ("app: Köln".encode("cp1252"), "save it as UTF-8"),
        ("[" * 5000, "too deep"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(20)),
            "too large",
        ),
    ],
    ids=range(5),
)
def test_what_is_no_topology_is_refused(load, content, cause):
    with pytest.raises(UserError, match=cause):
        load(content)


@pytest.mark.parametrize(
    "policy", ["false_alarms: 1/week", "top_percent: 2", "labels: {a: b, c: {field: d}}"]
)
def test_settings_survive_json(pipeline, policy):
    read = pipeline(f"alerts: {{{policy}}}", f"detectors: [{', '.join(list(registry.SETTINGS))}]", "model: m")
    assert pipeline_settings(json.loads(read.model_dump_json())) == read


words = st.text("ab :#-'\"\né1{", min_size=1, max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.recursive(words, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=6))
def test_what_a_yaml_writer_wrote_reads_back(data):
    assert Document(yaml.safe_dump(data), "test").data == data


def test_a_damaged_topology_loads_or_gets_one_line(load):
    generator = random.Random(5)
    for _ in range(400):
        try:
            assert load(mutate(generator, EXAMPLE.encode())).pipelines
        except UserError as error:
            assert "t.yaml" in str(error)
            assert "\n" not in str(error)
