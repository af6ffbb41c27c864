"""The manual is true: its links lead somewhere, its reference is whole, and its examples work."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer
import yaml

from stream_ad import Alert, Incident, Score
from stream_ad.cli.main import build_app
from stream_ad.topology.loading import load_topology
from stream_ad.topology.schema import Topology

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    found = re.findall(r'(?:\]\(|src=")([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in found if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def quoted_words(page):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", prose(page)))))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_resolves(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {ROOT / link.partition("#")[0] for link in links(PAGES[0])}


def test_every_page_that_a_comment_names_exists():
    files = [ROOT / "docker-compose.yml"]
    for folder in ("stream_ad", "benchmarks", "deploy", "topologies"):
        files += [it for it in (ROOT / folder).rglob("*") if it.suffix in (".py", ".yaml", ".yml")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_every_command_and_option_is_documented():
    commands = typer.main.get_command(build_app()).commands
    shown = {name: command for name, command in commands.items() if not command.hidden}
    parameters = [it for command in shown.values() for it in command.params if it.opts[0].startswith("--")]
    words = quoted_words(DOCS / "reference/commands.md")
    assert set(shown) - words == set()
    assert [it.opts for it in parameters if words.isdisjoint(it.opts + it.secondary_opts)] == []


@pytest.mark.parametrize("message", [Score, Alert, Incident])
def test_every_field_of_a_message_is_documented(message):
    assert set(message.__struct_encode_fields__) - quoted_words(DOCS / "reference/messages.md") == set()


def yaml_examples():
    for page in PAGES:
        blocks = [text for language, text in FENCE.findall(page.read_text()) if language == "yaml"]
        yield from (pytest.param(text, id=f"{name_of(page)}-{at}") for at, text in enumerate(blocks))


@pytest.mark.parametrize("text", list(yaml_examples()))
def test_every_yaml_example_loads(text, tmp_path):
    """It is part of a topology, or part of a pipeline."""
    example = yaml.safe_load(text)
    if example.keys() <= Topology.model_fields.keys():
        topology = {"app": "a", "pipelines": {"p": {"topic": "t"}}} | example
    else:
        topology = {"app": "a", "pipelines": {"p": {"topic": "t"} | example}}
    (tmp_path / "t.yaml").write_text(yaml.safe_dump(topology))
    load_topology(tmp_path / "t.yaml")


def gist(output):
    """Its alerts and their count, less the ranges and p-values, which may move with any change of method."""
    lines = re.findall(r"^ *(\d+ incidents?|\d{4}-\S+Z  [^;(\n]*)", output, re.MULTILINE)
    return [line.strip() for line in lines]


def follow_tutorial(text, folder, **variables):
    """Types its commands, and compares what they print with the output that it shows."""
    (folder / "topologies").symlink_to(ROOT / "topologies")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"shell": True, "cwd": folder, "env": os.environ | {"PATH": path} | variables, "text": True}
    with ExitStack() as running:

        def start(command):
            process = subprocess.Popen(f"exec {command}", stdout=subprocess.PIPE, **options)
            running.enter_context(process)
            running.callback(process.terminate)
            return process.stdout

        for block in FENCE.finditer(text):
            language, content = block.groups()
            if language == "yaml":
                name = re.findall(r"Save\s+it\s+as\s+`(.+?)`", text[: block.start()])[-1]
                (folder / name).write_text(content)
            elif language == "sh":
                for command in content.splitlines():
                    if command.startswith("stream-ad run"):
                        start(f"{command} --port 0")
                    elif command.startswith("stream-ad alerts"):
                        printed = start(command)
                    else:
                        printed = subprocess.check_output(command, **options).splitlines()
            else:
                promised, lines = gist(content), (it for line in printed for it in gist(line))
                assert promised
                assert [line for line in promised if line not in lines] == []  # in this order


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hosts", "logs"])
def test_a_tutorial_prints_the_alerts_that_it_shows(name, tmp_path):
    follow_tutorial((DOCS / f"tutorials/{name}.md").read_text(), tmp_path)


@pytest.mark.slow
def test_the_tutorial_on_kafka_prints_the_alerts_that_it_shows(broker, unique, tmp_path):
    # The broker is shared, so the file, and with it the topic and the app, get a name of their own.
    text = re.sub(r"payments(?!\.py)", unique, (DOCS / "tutorials/payments.md").read_text())
    follow_tutorial(text, tmp_path, KAFKA_BROKERS=broker)
