"""TLS and SASL against Apache Kafka."""

import asyncio
import shutil
import subprocess
import time

import pytest
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from stream_ad.errors import UserError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service.connection import resolve_connection
from stream_ad.service.tools.clients import reach
from stream_ad.service.tools.history import read_topic
from stream_ad.service.tools.produce import produce
from tests.support.broker import LocalBroker, free_port, missing_tools
from tests.support.workers import Deployment, until

PASSWORD = "correct-horse"
TRUST = "ssl.ca.location=broker.crt"
CLIENT = "ssl.certificate.location=client.crt\nssl.key.location=client.key"


def login(mechanism, password=PASSWORD, protocol="SASL_SSL"):
    return (
        f"security.protocol={protocol}\nsasl.mechanism={mechanism}\n"
        f"sasl.username=me\nsasl.password={password}\n{TRUST if protocol == 'SASL_SSL' else ''}"
    )


@pytest.fixture(scope="module")
def certificates(tmp_path_factory, require):
    require([] if shutil.which("openssl") else ["openssl"], "TLS")
    folder = tmp_path_factory.mktemp("tls")
    for name, protection in (("broker", "-nodes"), ("client", f"-passout pass:{PASSWORD}")):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN={name} "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt {protection}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        both = (folder / f"{name}.key").read_text() + (folder / f"{name}.crt").read_text()
        (folder / f"{name}.pem").write_text(both)
    return folder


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
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN",
        "connection.failed.authentication.delay.ms": 0,
    }
    for listener in ("sasl_ssl", "sasl_plaintext"):
        plain = module.format("plain.Plain", f'user_me="{PASSWORD}"')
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


def test_a_worker_scores_through_tls_and_a_login(connect, unique, tmp_path):
    connection = connect("SASL_SSL", login("SCRAM-SHA-512"))
    assert sum(produce(connection, unique, [MessageBatch.numbered([b'{"x": 1}'] * 3)], print)) == 3
    with Deployment(tmp_path, str(connection), unique) as deployment:
        deployment.define({"p": {"topic": unique}})
        worker = deployment.start("--kafka-config", str(tmp_path / "client.properties"))
        until(lambda: worker.metric("messages_total") == 3, "the scores")
        worker.stop()
    assert read_topic(connection, f"{unique}.p.scores").size == 3
    assert PASSWORD not in worker.log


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
        asyncio.run(reach(connect(listener, text)))
    assert PASSWORD not in f"{error.value} {caplog.text}"


def test_the_certificate_must_name_the_host_unless_the_file_says_otherwise(connect):
    with pytest.raises(UserError, match=r"not trusted .*localhost"):
        asyncio.run(reach(connect("SASL_SSL", login("PLAIN"), "localhost")))
    lenient = f"{login('PLAIN')}\nssl.endpoint.identification.algorithm="
    asyncio.run(reach(connect("SASL_SSL", lenient, "localhost")))
