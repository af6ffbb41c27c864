"""Syslog in the shapes that rsyslog writes to Kafka."""

import pytest

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.formats.syslog import is_line
from stream_ad.offline.inference.pipeline import infer_pipeline
from tests.support.reading import batch_of, read
from tests.support.settings import settings_of

TIME, TEXT = "2026-03-01T12:00:00.250000+00:00", "mail.example.com is down"
JSON = {"@timestamp": TIME, "host": "alpha", "severity": "err", "facility": "mail", "message": f" {TEXT}"}
OWN = {"timereported": TIME, "hostname": "alpha", "syslogseverity": "3", "syslogfacility": "2", "msg": TEXT}


@pytest.mark.parametrize(
    ("message", "severity"),
    [
        (f"{TIME} alpha postfix/smtpd[812]: {TEXT}\n".encode(), None),
        (f"<19>Mar  1 12:00:00 alpha postfix: {TEXT}".encode(), 3),
        (f'<19>1 {TIME} alpha postfix 812 - [a b="\\]"][c] {TEXT}\n'.encode(), 3),
        (JSON | {"programname": "postfix", "procid": "812"}, "err"),
        (JSON | {"syslog-tag": "postfix/smtpd[812]:"}, "err"),
        (OWN | {"syslogtag": "postfix[812]:", "programname": "postfix"}, "3"),
    ],
)
def test_each_shape_is_recognised_and_gives_the_same_fields(message, severity):
    batch = batch_of(*[message] * 3, headers=[()] * 3)
    assert infer_pipeline(batch, {}, print).settings == {"format": "syslog"}
    events = read(message, format="syslog").events
    [entry] = events.documents
    assert events.keys == ["postfix"]
    assert (entry["host"], entry["severity"], entry["message"].strip()) == ("alpha", severity, TEXT)


@pytest.mark.parametrize("rest", ["INFO orders: created", "[main] orders: created", "order 7 was created"])
def test_another_log_is_not_taken_for_syslog(rest):
    assert not is_line(f"{TIME} {rest}")


def test_a_line_with_no_header_is_kept_and_a_blank_one_skipped():
    prepared = read(b"-- MARK --", f"{TIME} alpha cron: \n".encode(), format="syslog")
    assert [it["message"] for it in prepared.events.documents] == ["-- MARK --"]
    assert prepared.skipped == {"filtered": 1}


def test_a_new_host_is_no_news_and_a_fault_names_its_host_and_program():
    lines = [f"{TIME} {'alpha' if n < 2_500 else 'bravo'} kernel: eth0 link is up" for n in range(3_000)]
    lines.append(f"{TIME} bravo mysqld[77]: Table orders is marked as crashed")
    pipeline = Pipeline("p", settings_of(topic="t", format="syslog"))
    outputs = pipeline.start().apply(pipeline.prepare(batch_of(*map(str.encode, lines))))
    [alert] = outputs.alerts
    assert (alert.key, alert.summary) == ("mysqld", "new message: Table orders is marked as crashed")
    assert "bravo" in str(outputs.grouping)
