"""What can be checked of the deployment files without Docker, Grafana or Kubernetes."""

import enum
import json
import re
import shutil
import subprocess
import typing
from pathlib import PurePosixPath

import kubernetes_validate
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard, DataTransformerConfig

from stream_ad.kernel_cache import PRECOMPILED_VARIABLE
from tests.support.commands import passes, stream_ad
from tests.support.monitoring import DEPLOY, lacking

ROOT = DEPLOY.parent
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DASHBOARDS = sorted((DEPLOY / "grafana/dashboards").iterdir())


def test_the_rules_pass_their_tests_and_each_has_one(require):
    require(lacking("promtool", "amtool"), "The rules")
    folder = DEPLOY / "prometheus"
    passes("promtool", "check", "config", folder / "prometheus.yml")
    passes("amtool", "check-config", DEPLOY / "alertmanager/alertmanager.yml")
    passes("promtool", "test", "rules", folder / "rules.test.yml")
    rules, tests = (
        set(re.findall(r"StreamAd\w+", (folder / name).read_text()))
        for name in ("rules.yml", "rules.test.yml")
    )
    assert rules == tests


def test_compose_accepts_every_profile(require):
    plugin = (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    require([] if plugin else lacking("docker-compose"), "The Compose file")
    compose = ["docker", "compose"] if plugin else ["docker-compose"]
    config = passes(*compose, "--profile", "sample", "--profile", "gpu", "config", cwd=ROOT).stdout
    assert yaml.safe_load(config)["services"].keys() == SERVICES.keys()


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_stays_on_loopback_and_mounts_what_exists(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert "healthcheck" in service or name == "sample"
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert all((ROOT / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")


def test_the_stack_runs_the_kafka_that_the_tests_run():
    version = SERVICES["kafka"]["image"].partition(":")[2]
    assert f"<version>{version}</version>" in (DEPLOY / "kafka/pom.xml").read_text()


def fits(value, hint):
    """Whether a value has the type that Grafana's schema gives it. The models themselves check nothing."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if isinstance(hint, enum.EnumType):
        return value in list(hint)
    if isinstance(value, dict) and hint is DataTransformerConfig:  # the models leave these as they are
        value = hint.from_json(value)
    if not isinstance(value, int | float if hint is float else origin or hint):
        return False
    fields = typing.get_type_hints(type(value))
    return all(fits(getattr(value, name), each) for name, each in fields.items())


def within(given, kept):
    if isinstance(given, dict):
        return all(within(value, kept.get(name)) for name, value in given.items())
    if isinstance(given, list):
        return kept is not None and all(map(within, given, kept))
    return given == kept


def is_valid(text):
    register_default_plugins()
    model = Dashboard.from_json(json.loads(text))
    return fits(model, Dashboard) and within(json.loads(text), json.loads(JSONEncoder().encode(model)))


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # the pinned Grafana provisions this form
@pytest.mark.parametrize("file", DASHBOARDS, ids=lambda file: file.stem)
def test_a_dashboard_fits_grafanas_schema_and_one_with_a_mistake_does_not(file):
    text = file.read_text()
    assert is_valid(text)
    for right, wrong in (('"legendFormat"', '"legend"'), ('"absolute"', '"plain"'), ('"w": 4', '"w": "4"')):
        assert not is_valid(text.replace(right, wrong)), wrong


def test_the_manifests_fit_kubernetes_schema_and_the_worker_accepts_their_topology():
    folder = DEPLOY / "kubernetes"
    workers, budget = yaml.safe_load_all((folder / "workers.yaml").read_text())
    for manifest in (workers, budget):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    kustomization = yaml.safe_load((folder / "kustomization.yaml").read_text())
    named = {
        *kustomization["resources"],
        *kustomization["configMapGenerator"][0]["files"],
        "kustomization.yaml",
    }
    assert named == {file.name for file in folder.iterdir()}
    assert stream_ad("check", folder / "topology.yaml").status == 0


def test_no_volume_hides_the_kernels_of_the_image():
    [kernels] = re.findall(rf"ENV {PRECOMPILED_VARIABLE}=(\S+)", (DEPLOY / "Dockerfile").read_text())
    volumes = [it for service in SERVICES.values() for it in service.get("volumes", ())]
    mounts = [it.split(":")[1] for it in volumes]
    mounts += re.findall(r"mountPath: ([^,}\s]+)", (DEPLOY / "kubernetes/workers.yaml").read_text())
    assert "/var/cache/stream-ad" in mounts
    assert not [it for it in mounts if PurePosixPath(kernels).is_relative_to(it)]
