"""Only the transport uses private API of Faust and aiokafka, and every name that it uses exists."""

import ast
import asyncio
import inspect
from pathlib import Path

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.record._crecords import default_records

import stream_ad
from stream_ad.service.transport import kafka
from tests.support.kafka_data import make_topic
from tests.support.transport import joined

PACKAGE = Path(stream_ad.__file__).parent
TRANSPORT = PACKAGE / "service" / "transport"
PUBLIC_MODULES = {
    "faust",
    "aiokafka",
    "aiokafka.abc",
    "aiokafka.admin",
    "aiokafka.errors",
    "aiokafka.partitioner",
}


def nodes(file):
    return list(ast.walk(ast.parse(file.read_text())))


def imported(file):
    modules = {node.module for node in nodes(file) if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes(file) if isinstance(node, ast.Import) for alias in node.names}
    return {module for module in modules if module and module.split(".")[0] in ("faust", "aiokafka", "mode")}


def private_names(file):
    """The attributes with a leading underscore that the file uses on anything but `self`."""
    return {
        node.attr
        for node in nodes(file)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and ast.unparse(node.value) != "self"
    }


def test_no_other_module_uses_private_api():
    others = [file for file in PACKAGE.rglob("*.py") if TRANSPORT not in file.parents]
    assert {file.name: found for file in others if (found := imported(file) - PUBLIC_MODULES)} == {}

    # The import linter keeps the two libraries inside these packages.
    users = [file for file in others if file.relative_to(PACKAGE).parts[0] in ("service", "demo")]
    # Documented names of named tuples, of os and of confluent-kafka.
    public = {"_asdict", "_exit", "_UNSUPPORTED_FEATURE"}
    assert {file.name: found for file in users if (found := private_names(file) - public)} == {}


def test_every_private_name_that_the_transport_uses_exists(broker, unique):
    make_topic(broker, unique)

    async def names_by_owner():
        async with joined(broker, unique) as (transport, _):
            thread = transport.app.consumer._thread
            consumer = thread._ensure_consumer()
            owners = [
                (transport.app.consumer, "_thread"),
                (thread, "_consumer _ensure_consumer thread_loop"),
                (consumer, "_coordinator _fetcher"),
                (consumer._coordinator, "_do_commit_offsets check_errors ensure_coordinator_known"),
                (consumer._coordinator, "fetch_committed_offsets generation coordinator_dead _send_req"),
                (PartitionRecords, "_contains_abort_marker"),
                (transport._producer.create_batch(), "_builder _relative_offset"),
            ]
            return {name: hasattr(owner, name) for owner, names in owners for name in names.split()}

    exists = asyncio.run(names_by_owner())
    assert [name for name, found in exists.items() if not found] == []
    assert {name for file in TRANSPORT.glob("*.py") for name in private_names(file)} <= exists.keys()
    assert default_records.lz4_encode.func is kafka.lz4_encode  # test_kafka.py shows that it is called


def test_every_method_that_the_transport_overrides_exists():
    """An override of a method that is gone would never be called, and Faust would go its own way."""
    classes = [each for each in vars(kafka).values() if inspect.isclass(each)]
    subclasses = [
        each
        for each in classes
        if each.__module__ == kafka.__name__ and each.__base__.__module__.startswith("faust.")
    ]
    overrides = [
        (each, name)
        for each in subclasses
        for name, member in vars(each).items()
        if getattr(member, "__module__", None) == kafka.__name__ and not name.startswith("__")
    ]
    assert len(subclasses) == 4 and len(overrides) >= 11
    assert [(each.__name__, name) for each, name in overrides if not hasattr(each.__base__, name)] == []
