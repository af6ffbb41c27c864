import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from stream_ad.topology.loading import load_topology
from tests.support.commands import stream_ad
from tests.support.examples import TOPOLOGIES

COMMITTED = (TOPOLOGIES / "topology.schema.json").read_text()
VALIDATOR = Draft202012Validator(json.loads(COMMITTED))


def test_the_committed_schema_is_current():
    Draft202012Validator.check_schema(VALIDATOR.schema)
    assert stream_ad("schema").out == COMMITTED, "run: stream-ad schema > topologies/topology.schema.json"


@pytest.mark.parametrize("path", sorted(TOPOLOGIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_is_valid(path):
    load_topology(path)
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_the_topologies_in_the_docs_are_valid():
    pages = (page.read_text() for page in (TOPOLOGIES.parent / "docs").rglob("*.md"))
    blocks = [yaml.safe_load(block) for page in pages for block in re.findall(r"(?s)```yaml\n(.*?)```", page)]
    topologies = [{"app": "a"} | block for block in blocks if isinstance(block.get("pipelines"), dict)]
    assert topologies
    for topology in topologies:
        VALIDATOR.validate(topology)


@pytest.mark.parametrize(
    "mistake",
    [
        "ignroe: [a]",
        "kind: record",
        "detectors: [knm]",
        "detectors: {knn: {kk: 3}}",
        "filter: {a: {over: 1}}",
        "learn: 7",
    ],
)
def test_a_mistake_is_marked(mistake):
    assert not VALIDATOR.is_valid(yaml.safe_load(f"{{app: a, pipelines: {{p: {{topic: t, {mistake}}}}}}}"))
