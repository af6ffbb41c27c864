"""TLS and SASL against Apache Kafka."""

import asyncio
import json
import re
import shutil
import subprocess
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from stream_ad.errors import UserError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service.admin import Admin
from stream_ad.service.concurrency import Retrier
from stream_ad.service.connection import resolve_connection
from stream_ad.service.tools import acls
from stream_ad.service.tools.history import read_topic
from stream_ad.service.tools.produce import produce
from stream_ad.service.transport.probe import probe
from stream_ad.topology.schema import Topology
from tests.support.broker import LocalBroker, free_port, missing_tools
from tests.support.certificates import PASSWORD
from tests.support.commands import stream_ad
from tests.support.examples import TOPOLOGIES, deployed, firing, script
from tests.support.kafka_data import make_topic, read, topic_names, write
from tests.support.monitoring import ALERTMANAGER, Alertmanager, lacking
from tests.support.token_server import TokenServer
from tests.support.workers import Deployment, until

pytestmark = pytest.mark.slow

TRUST = "ssl.ca.location=broker.crt"
CLIENT = "ssl.certificate.location=client.crt\nssl.key.location=client.key"


def login(mechanism, password=PASSWORD, protocol="SASL_SSL"):
    return (
        f"security.protocol={protocol}\nsasl.mechanism={mechanism}\n"
        f"sasl.username=me\nsasl.password={password}\n{TRUST if protocol == 'SASL_SSL' else ''}"
    )


@pytest.fixture(scope="module")
def ports(certificates, require):
    require(missing_tools(), "Apache Kafka")
    ports = {name: free_port() for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT", "ASTRAY")}
    module = "org.apache.kafka.common.security.{}LoginModule required {};"
    settings = {
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,ASTRAY:PLAINTEXT,"
        "SSL:SSL,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "client.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        # It checks a token's claims and its expiry, and ends a connection whose token has expired.
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": module.format(
            "oauthbearer.OAuthBearer",
            'unsecuredLoginStringClaim_sub="broker" '
            'unsecuredValidatorRequiredScope="kafka" unsecuredLoginListClaim_scope=",kafka"',
        ),
        "listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "connection.failed.authentication.delay.ms": 0,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:me;User:CN=client",  # all but `guest`
    }
    for listener in ("sasl_ssl", "sasl_plaintext"):
        plain = module.format("plain.Plain", f'user_me="{PASSWORD}" user_guest="{PASSWORD}"')
        settings[f"listener.name.{listener}.plain.sasl.jaas.config"] = plain
    for bits in (256, 512):
        settings[f"listener.name.sasl_ssl.scram-sha-{bits}.sasl.jaas.config"] = module.format(
            "scram.Scram", ""
        )

    def listeners(ports):
        return [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]

    plain_port = free_port()
    advertised = ports | {"PLAINTEXT": plain_port, "ASTRAY": free_port()}
    settings["advertised.listeners"] = ",".join(listeners(advertised))
    with LocalBroker(settings, listeners(ports), plain_port) as broker:
        admin = AdminClient({"bootstrap.servers": broker.address})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion("me", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            admin.alter_user_scram_credentials([user])["me"].result()
        while len(admin.describe_user_scram_credentials(["me"])["me"].result().scram_credential_infos) < 2:
            time.sleep(0.05)
        yield ports | {"PLAINTEXT": plain_port}


@pytest.fixture
def connect(ports, certificates, tmp_path, monkeypatch):
    monkeypatch.chdir(certificates)

    def connect(listener, text, host="127.0.0.1"):
        file = tmp_path / "client.properties"
        file.write_text(f"bootstrap.servers={host}:{ports[listener]}\n{text}")
        return resolve_connection(kafka_config=file)

    return connect


@pytest.mark.parametrize(
    ("listener", "text"),
    [
        ("SASL_PLAINTEXT", login("PLAIN", protocol="SASL_PLAINTEXT")),
        ("SASL_SSL", login("PLAIN")),
        ("SASL_SSL", login("SCRAM-SHA-256")),
        ("SASL_SSL", login("SCRAM-SHA-512")),
        ("SSL", f"security.protocol=ssl\n{TRUST}\n{CLIENT}\nssl.key.password={PASSWORD}"),
        (
            "SSL",
            "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=broker.crt\n"
            f"ssl.keystore.type=PEM\nssl.keystore.location=client.pem\nssl.key.password={PASSWORD}",
        ),
    ],
    ids=["plain", "plain-tls", "scram-256", "scram-512", "mutual-tls", "mutual-tls-java"],
)
def test_messages_are_written_and_read_back(connect, unique, listener, text):
    connection = connect(listener, text)
    assert sum(produce(connection, unique, [MessageBatch.numbered([b"1", b"2"])], print)) == 2
    assert [batch.values for batch in read_topic(connection, unique).batches(0)] == [[b"1", b"2"]]


@pytest.mark.parametrize(
    ("listener", "text"),
    [
        ("SASL_SSL", login("SCRAM-SHA-512", "${file:password}")),
        ("SSL", f"security.protocol=SSL\n{TRUST}\n{CLIENT}\nssl.key.password=${{dir:.:password}}"),
    ],
    ids=["scram", "mutual-tls"],
)
def test_every_client_of_a_worker_logs_in(connect, require, unique, tmp_path, listener, text):
    require(lacking(ALERTMANAGER), "The notifier")
    connection = connect(listener, text)
    assert sum(produce(connection, unique, [MessageBatch.numbered([b'{"x": 1}'] * 3)], print)) == 3
    with Deployment(tmp_path, str(connection), unique) as deployment, Alertmanager(tmp_path) as alertmanager:
        deployment.define({"p": {"topic": unique}}, alertmanager.url)
        worker = deployment.start("--kafka-config", str(tmp_path / "client.properties"))
        until(lambda: worker.metric("messages_total") == 3, "the scores")
        until(lambda: worker.metric("notifier_up"), "the notifier to have read its topic")
        worker.stop()
    assert read_topic(connection, f"{unique}.p.scores").size == 3
    assert PASSWORD not in worker.log


def oidc(server, secret=PASSWORD, scope="kafka"):
    settings = {"token.endpoint.url": server.url, "client.id": "me", "client.secret": secret, "scope": scope}
    lines = [f"sasl.oauthbearer.{name}={value}" for name, value in settings.items()]
    return "\n".join(["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=OAUTHBEARER", *lines])


def test_a_worker_logs_in_by_oidc_and_outlives_its_tokens(connect, unique, tmp_path):
    with TokenServer("me", PASSWORD, seconds=4) as server:
        connection = connect("SASL_PLAINTEXT", oidc(server))

        def send():
            assert sum(produce(connection, unique, [MessageBatch.numbered([b'{"x": 1}'] * 3)], print)) == 3

        send()
        with Deployment(tmp_path, str(connection), unique) as deployment:
            deployment.define({"p": {"topic": unique}})
            worker = deployment.start("--kafka-config", str(tmp_path / "client.properties"))
            until(lambda: worker.metric("messages_total") == 3, "the scores")
            time.sleep(5)
            send()
            until(lambda: worker.metric("messages_total") == 6, "the scores after the first tokens expired")
            worker.ready().stop()
    assert PASSWORD not in worker.log


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"secret": "wrong"}, "answered 401; check the client's id"),
        ({"scope": "mail"}, "refused the OAUTHBEARER login"),
    ],
)
def test_a_refused_secret_or_token_is_named(connect, mistake, cause):
    with TokenServer("me", PASSWORD) as server, pytest.raises(UserError, match=cause):
        asyncio.run(probe(connect("SASL_PLAINTEXT", oidc(server, **mistake))))


def grant(broker, resource, name, right):
    rule = ResourceType[resource.upper()], name, ResourcePatternType.LITERAL, "User:guest", "*"
    permission = AclOperation[right.upper()], AclPermissionType.ALLOW
    admin = AdminClient({"bootstrap.servers": broker})
    for done in admin.create_acls([AclBinding(*rule, *permission)]).values():
        done.result()
    until(lambda: admin.describe_acls(AclBindingFilter(*rule, *permission)).result(), "the right to apply")


def test_the_topics_and_rights_that_check_lists_are_enough_for_a_worker(connect, ports, unique, tmp_path):
    broker = f"127.0.0.1:{ports['PLAINTEXT']}"
    connection = connect("SASL_SSL", login("PLAIN").replace("=me", "=guest"))
    options = "--kafka-config", str(tmp_path / "client.properties")
    make_topic(broker, unique, 2)
    write(broker, unique, [b'{"shop": "a", "x": 1}'] * 3)
    with Deployment(tmp_path, str(connection), unique) as deployment:
        deployment.define({"plain": {"topic": unique}, "keyed": {"topic": unique, "key": "shop"}})
        refused = deployment.start(*options)
        assert refused.exit_status() == 2
        assert "`stream-ad check` lists the topics and rights" in refused.log

        def listed():
            result = stream_ad("check", deployment.path, *options)
            assert result.status == 2
            return re.findall(r"^  (topic|group) (\S+): (Read|Write|Read and Write)(;.*)?$", result.out, re.M)

        needs = listed()
        assert len(needs) == 14
        for resource, name, *_ in needs:
            grant(broker, resource, name, "Describe")
        for _, name, rights, rest in listed():
            assert f"lacks {rights}" in rest or "created" in rest, name

        for resource, name, rights, _ in needs:
            for right in rights.split(" and "):
                grant(broker, resource, name, right)
        for _, name, _, rest in listed():
            if settings := dict(re.findall(r"([\w.]+)=(\w+)", rest)):
                make_topic(broker, name, int(settings.pop("partitions")), **settings)
        result = stream_ad("check", deployment.path, *options)
        assert result.status == 0, result

        worker = deployment.start(*options).ready()
        until(lambda: worker.metric("messages_total") == 6, "the scores")
        worker.stop()
    assert "warning: cannot" not in worker.log


def test_check_tries_the_rights_that_the_cluster_does_not_list_and_leaves_nothing(
    connect, ports, unique, monkeypatch
):
    monkeypatch.setattr(acls, "_lacking", lambda *_: [])  # as on a cluster that lists none
    broker = f"127.0.0.1:{ports['PLAINTEXT']}"
    topology = Topology(app=unique, pipelines={unique: {"topic": unique}})
    scores, alerts, letters = (f"{unique}.{it}" for it in ("scores", "alerts", "dead-letters"))
    grouping, incidents = f"{unique}.grouping", f"{unique}.incidents"
    for topic in (unique, scores, alerts, grouping):
        make_topic(broker, topic)
    given = {unique: "Read", scores: "Write", alerts: "Describe", letters: "Write", grouping: "Write"}
    for topic, right in (given | {incidents: "Read"}).items():
        grant(broker, "topic", topic, right)

    guest = connect("SASL_SSL", login("PLAIN").replace("=me", "=guest"))
    needs = asyncio.run(acls.required_access(guest, topology))
    assert {it.name: it.lacking for it in needs if it.lacking} == {
        alerts: ["Write"],
        grouping: ["Read"],
        incidents: ["Write"],
        f"{unique}.feedback": ["Read"],
        f"{unique}.{unique}.state": ["Read", "Write"],
    }
    needs = asyncio.run(acls.required_access(connect("SASL_SSL", login("PLAIN")), topology))
    assert not any(it.lacking or it.to_create for it in needs)
    assert {it for it in topic_names(broker) if unique in it} == {unique, scores, alerts, grouping}
    assert read(broker, scores) == read(broker, grouping) == []


@pytest.mark.parametrize(
    ("listener", "text", "cause"),
    [
        ("SASL_SSL", login("PLAIN", f"not-{PASSWORD}"), "refused the PLAIN login"),
        ("SASL_SSL", login("SCRAM-SHA-512", f"not-{PASSWORD}"), "refused the SCRAM-SHA-512 login"),
        ("SASL_PLAINTEXT", login("SCRAM-SHA-256", protocol="SASL_PLAINTEXT"), "check the mechanism"),
        ("SASL_SSL", login("PLAIN").replace(TRUST, ""), "certificate is not trusted"),
        ("SASL_SSL", "", "security.protocol"),
        ("SASL_PLAINTEXT", "", "security.protocol"),
        ("PLAINTEXT", login("PLAIN"), "security.protocol"),
        ("PLAINTEXT", login("PLAIN", protocol="SASL_PLAINTEXT"), "security.protocol"),
        ("SSL", f"security.protocol=SSL\n{TRUST}", "client certificate"),
        ("SSL", f"security.protocol=SSL\n{TRUST}\n{CLIENT}", "ssl.key.password"),
        ("ASTRAY", "", r"advertised.listeners\): connection refused"),
    ],
    ids=lambda value: value[:14].replace("\n", " "),
)
def test_a_failed_connection_says_why(connect, caplog, listener, text, cause):
    with pytest.raises(UserError, match=cause) as error:
        asyncio.run(probe(connect(listener, text)))
    assert PASSWORD not in f"{error.value} {caplog.text}"


def admin_connects(connection):
    """Without the probe that would fail first, so that librdkafka's own checks decide."""
    try:
        asyncio.run(Admin(connection, Retrier(give_up_after=0)).topics(["any"]))
    except UserError as error:
        assert PASSWORD not in str(error)
        return False
    return True


@pytest.mark.parametrize(
    ("text", "host", "connects"),
    [
        (login("PLAIN", f"not-{PASSWORD}"), "127.0.0.1", False),
        (login("PLAIN").replace(TRUST, ""), "127.0.0.1", False),
        (login("PLAIN"), "localhost", False),
        (f"{login('PLAIN')}\nssl.endpoint.identification.algorithm=", "localhost", True),
    ],
    ids=["wrong-password", "unknown-authority", "wrong-host", "host-not-checked"],
)
def test_the_admin_client_makes_the_same_checks_and_prints_nothing(connect, capfd, text, host, connects):
    assert admin_connects(connect("SASL_SSL", text, host)) == connects
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_by_default_every_client_trusts_the_systems_authorities(
    connect, certificates, tmp_path, monkeypatch, variable
):
    shutil.copy(certificates / "broker.crt", tmp_path)
    subprocess.run(["openssl", "rehash", tmp_path], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "client.crt"))
    monkeypatch.setenv(variable, str(tmp_path / "broker.crt" if variable == "SSL_CERT_FILE" else tmp_path))
    connection = connect("SASL_SSL", login("PLAIN").replace(TRUST, ""))
    asyncio.run(probe(connection))
    assert admin_connects(connection)


def test_the_certificate_must_name_the_host_unless_the_file_says_otherwise(connect):
    with pytest.raises(UserError, match=r"not trusted .*localhost"):
        asyncio.run(probe(connect("SASL_SSL", login("PLAIN"), "localhost")))
    lenient = f"{login('PLAIN')}\nssl.endpoint.identification.algorithm="
    asyncio.run(probe(connect("SASL_SSL", lenient, "localhost")))


def test_the_telegraf_example_scores_each_series_of_a_batch_in_one_place(
    ports, certificates, unique, tmp_path
):
    plain, lines = f"127.0.0.1:{ports['PLAINTEXT']}", list(script("hosts").lines())
    make_topic(plain, unique, 2)
    write(plain, unique, ["\n".join(lines[at : at + 12]) for at in range(0, len(lines), 12)], partition=0)
    login = (TOPOLOGIES / "hosts.properties").read_text()
    # A forked worker does not see this process's variables.
    for name, value in {
        "USERNAME": "me",
        "PASSWORD": PASSWORD,
        "CA_FILE": certificates / "broker.crt",
    }.items():
        login = login.replace(f"${{env:KAFKA_{name}}}", str(value))
    (tmp_path / "hosts.properties").write_text(login)
    with deployed("hosts", tmp_path, f"127.0.0.1:{ports['SASL_SSL']}", unique) as deployment:
        worker = deployment.start("--kafka-config", str(tmp_path / "hosts.properties"))
        until(lambda: worker.metric("events_total") == len(lines) * 3 // 4, "all but the loopback's series")
        worker.stop()

    scores = read(plain, f"{unique}.hosts.scores")
    places = {(json.loads(score.value())["key"], score.partition()) for score in scores}
    assert len(places) == 9 and {partition for _, partition in places} == {0, 1}
    [alert] = firing(plain, f"{unique}.hosts")
    assert (alert["key"], alert["labels"]["host"]) == ("cpu,cpu=cpu-total,host=web-2", "web-2")
