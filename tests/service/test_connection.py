import base64
import ssl
import time

import pytest

from stream_ad.errors import UserError
from stream_ad.service.connection import Login, resolve_connection
from stream_ad.topology.schema import KafkaSettings

SECRET = "hunter2"
SASL = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
OAUTH = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
JAAS = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required"


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "client.properties"
        path.write_bytes(text.encode())
        return path

    return write


def test_the_flag_outranks_the_file_and_the_file_the_topology(config):
    topology, file = KafkaSettings(brokers="topology:1"), config("bootstrap.servers=file:2")
    assert resolve_connection(topology, "flag:3", file).servers == ("flag:3",)
    assert resolve_connection(topology, None, file).servers == ("file:2",)
    assert resolve_connection(topology, None, config("acks=all")).servers == ("topology:1",)


def test_where_nothing_names_it_the_address_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("KAFKA_BROKERS", "elsewhere:1")
    assert resolve_connection().servers == resolve_connection(KafkaSettings()).servers == ("elsewhere:1",)
    assert resolve_connection(KafkaSettings(brokers="topology:1")).servers == ("topology:1",)
    monkeypatch.delenv("KAFKA_BROKERS")
    assert resolve_connection().servers == ("localhost:9092",)


@pytest.mark.parametrize(
    ("written", "servers"),
    [
        ("a", ("a:9092",)),
        ("a:1, b:2,", ("a:1", "b:2")),
        ("kafka://a:1;kafka://b:2", ("a:1", "b:2")),
        ("PLAINTEXT://a:1", ("a:1",)),
        ("[::1]:1", ("[::1]:1",)),
    ],
)
def test_addresses_are_read_as_other_clients_write_them(written, servers):
    assert resolve_connection(broker=written).servers == servers


@pytest.mark.parametrize("written", ["a:b", "a:70000", "a..b", ",", f"me:{SECRET}@a:1", "SASL_SSL://a:1"])
def test_an_address_that_cannot_be_meant_is_refused(written):
    with pytest.raises(UserError, match="address") as error:
        resolve_connection(broker=written)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    ("text", "password"),
    [
        (f"{SASL}sasl.username=me\nsasl.password=a=b#c", "a=b#c"),
        (f"{SASL}sasl.password=a\\b\\\nsasl.username=me", "a\\b\\"),
        (f'{SASL}{JAAS} username="me" password="a b;";', "a b;"),
        (f"{SASL}{JAAS} \\\n   username='me' \\\n   password='p\\u00e4ss';", "päss"),
        (f'{SASL}{JAAS} username\\="me" password\\="a\\\\"b";', 'a"b'),
        (
            "\ufeff# saved on Windows\r\n\r\nsecurity.protocol = sasl_plaintext\r\nsasl.mechanisms: plain\r\n"
            "session.timeout.ms=45000\r\nsasl.username=me\r\nsasl.password=pw \r\n",
            "pw",
        ),
    ],
)
def test_a_login_is_read_from_the_files_of_kcat_and_of_java_clients(config, text, password):
    assert resolve_connection(kafka_config=config(text)).login == Login("PLAIN", "me", password)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"sasl.password={SECRET}", "security.protocol is PLAINTEXT"),
        (f"{SASL}sasl.username=me\nsasl.password={SECRET}\nssl.ca.location=ca.pem", "would not use it"),
        ("securty.protocol=SSL", "did you mean security.protocol"),
        ("SECURITY_PROTOCOL=SSL", "did you mean security.protocol"),
        ("KAFKA_SECURITY_PROTOCOL=SSL", "KAFKA_SECURITY_PROTOCOL"),
        ("consumer.security.protocol=SSL", "consumer.security.protocol"),
        ("security.protocol=TLS", "must be one of"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI", "SCRAM-SHA-512"),
        (f"sasl.kerberos.keytab={SECRET}", "line 1: .* not supported"),
        (
            f"{SASL}sasl.username=me\nsasl.password=a\nsasl.oauthbearer.client.secret={SECRET}",
            "would not use it",
        ),
        (f"{OAUTH}sasl.oauthbearer.client.secret={SECRET}", "give sasl.oauthbearer.token.endpoint.url"),
        (f"{SASL}{SECRET} and more", "line 3: expected name=value"),
        (f"{SASL}sasl.password={SECRET}", "sasl.username"),
        (f'{SASL}{JAAS} username="me" password="{SECRET}" tokenauth="true";', "only a username"),
        (f"{SASL}{SECRET}", "line 3: expected name=value"),
        (f'{SASL}{JAAS}\nusername="me"\npassword="{SECRET}";', "username"),
        ("security.protocol=SSL\nenable.ssl.certificate.verification=false", "always verified"),
        ("security.protocol=SSL\nssl.truststore.type=JKS", "PEM"),
        (f"security.protocol=SSL\nssl.truststore.password={SECRET}", "PEM"),
        ("security.protocol=SSL\nssl.ca.location=missing.pem", "ssl.ca.location names no file"),
        (f"security.protocol=SSL\nssl.ca.location={__file__}", "PEM"),
    ],
)
def test_a_security_setting_is_used_or_refused_and_no_secret_is_quoted(config, text, cause):
    with pytest.raises(UserError, match=cause) as error:
        resolve_connection(kafka_config=config(text))
    assert "client.properties" in str(error.value)
    assert SECRET not in str(error.value)


def test_settings_for_other_services_may_share_the_file(config):
    file = config("schema.registry.ssl.truststore.location=a.jks\nbasic.auth.user.info=a:b\nclient.id=x")
    assert resolve_connection(broker="a:1", kafka_config=file) == resolve_connection(broker="a:1")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nowhere\.properties: No such file"):
        resolve_connection(kafka_config=tmp_path / "nowhere.properties")


def test_the_password_is_in_no_printed_form(config):
    connection = resolve_connection(kafka_config=config(f"{SASL}sasl.username=me\nsasl.password={SECRET}"))
    assert connection.aiokafka_options()["sasl_plain_password"] == SECRET
    assert SECRET not in f"{connection} {connection!r}"


@pytest.mark.parametrize(
    "lines",
    [
        "sasl.username=me\nsasl.password=${env:KAFKA_PASSWORD}",
        "sasl.username=me\nsasl.password=${file:password}",
        "sasl.username=me\nsasl.password=${dir:.:password}",
        "sasl.username=${file:login.properties:user}\nsasl.password=${file:login.properties:sasl.password}",
        f'config.providers=env\n{JAAS} username="me" password="${{env:KAFKA_PASSWORD}}";',
    ],
)
def test_a_secret_comes_from_the_environment_or_a_file_as_it_stands(config, tmp_path, monkeypatch, lines):
    password = 'a "b" \\c ${env:HOME}'
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAFKA_PASSWORD", password)
    (tmp_path / "password").write_bytes(f"{password}\r\n".encode())
    (tmp_path / "login.properties").write_text(f"user=me\nsasl.password={password}\n")
    assert resolve_connection(kafka_config=config(SASL + lines)).login == Login("PLAIN", "me", password)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("${env:NEVER_SET}", "is empty or not set"),
        ("${file:absent}", "cannot read absent"),
        ("${KAFKA_PASSWORD}", "write a reference as"),
    ],
)
def test_a_missing_secret_is_named_with_its_line(config, reference, cause):
    with pytest.raises(UserError, match=f"line 3: .*{cause}"):
        resolve_connection(kafka_config=config(f"{SASL}sasl.password={reference}"))


@pytest.mark.parametrize("authorities", ["probe", "."])
def test_a_space_parts_a_setting_and_authorities_may_be_a_folder_or_the_systems(config, authorities):
    tls = resolve_connection(kafka_config=config(f"security.protocol SSL\nssl.ca.location {authorities}")).tls
    assert (tls.properties.get("ssl.ca.location") == ".") == (authorities == ".")
    assert (
        tls.context.verify_mode == ssl.CERT_REQUIRED and not tls.context.verify_flags & ssl.VERIFY_X509_STRICT
    )


def test_amazons_file_for_iam_gives_a_token_signed_for_the_brokers_region(config, monkeypatch):
    made_up = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": SECRET}
    for name, value in (made_up | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    file = config(
        "security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM\n"
        "sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n"
        "sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
    )
    login = resolve_connection(None, "b-1.shop.c2.kafka.eu-west-1.amazonaws.com:9098", file).login
    token, expires_at = login.tokens.current()
    signed = base64.urlsafe_b64decode(token + "==").decode()
    assert login.mechanism == "OAUTHBEARER" and expires_at > time.time()
    assert signed.startswith("https://kafka.eu-west-1.amazonaws.com/") and "AKIDEXAMPLE" in signed
