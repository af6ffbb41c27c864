import os
import shutil
import uuid

import pytest

from tests.support.broker import LocalBroker, any_broker, missing_tools

# Small networks only lose time to threads, and a worker's training matches a test's only with equally many.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def require():
    """Skips a test that lacks a program, except in CI, where nothing may go untested."""

    def require(missing, purpose):
        if missing:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"{purpose} needs {' and '.join(missing)}, not found on PATH")

    return require


@pytest.fixture(scope="session")
def broker(require):
    """The address of a broker that all tests share. It creates no topic unasked."""
    if not os.environ.get("KAFKA_BROKERS"):
        require(missing_tools(), "Apache Kafka")
    with any_broker() as address:
        yield address


@pytest.fixture(autouse=True)
def no_ambient_broker(monkeypatch):
    """KAFKA_BROKERS is for the `broker` fixture. A command under test must not find it."""
    monkeypatch.delenv("KAFKA_BROKERS", raising=False)


@pytest.fixture
def own_broker(require):
    """A LocalBroker that the test may stop, kill and restart."""
    require(missing_tools(), "Apache Kafka")
    with LocalBroker() as broker:
        yield broker


@pytest.fixture(scope="module")
def browser(require):
    """Chromium, which can reach nothing but loopback. While it is open, `asyncio.run` needs a thread."""
    from playwright.sync_api import sync_playwright

    require([] if shutil.which("chromium") else ["chromium"], "A page's test")
    with sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[no_hosts])


@pytest.fixture
def unique():
    """A name for topics and groups that no other test, or earlier run, has used."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def dictated(monkeypatch):
    """Every pipeline gets the kind whose scores the events dictate."""
    from tests.support.dictated import Dictated

    monkeypatch.setattr("stream_ad.engine.pipeline.kind_for", Dictated)


@pytest.fixture
def shop(broker, unique, tmp_path):
    from tests.support.shop import Shop  # slow to import, and most tests do without it

    with Shop(tmp_path, broker, unique) as shop:
        yield shop
        print(shop.logs())  # pytest shows it for a test that fails
