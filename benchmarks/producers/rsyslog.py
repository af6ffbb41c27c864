"""rsyslog with omkafka, as the relay of four hosts' made-up lines. The fault is a disk that fails.

It needs Debian's `rsyslog-kafka`.
"""

import socket
from datetime import UTC, datetime
from logging.handlers import SysLogHandler

from benchmarks.producers.base import Producer
from tests.support.workers import until

CONFIGURATION = """
global(workDirectory="{folder}")
module(load="imuxsock" SysSock.Use="off")
module(load="omkafka")
input(type="imuxsock" Socket="{folder}/socket" UseSpecialParser="off" ParseHostname="on")
template(name="json" type="list" option.jsonf="on") {{
  property(outname="@timestamp" name="timereported" dateFormat="rfc3339" format="jsonf")
  property(outname="host" name="hostname" format="jsonf")
  property(outname="severity" name="syslogseverity-text" format="jsonf")
  property(outname="facility" name="syslogfacility-text" format="jsonf")
  property(outname="programname" name="programname" format="jsonf")
  property(outname="procid" name="procid" format="jsonf")
  property(outname="message" name="msg" format="jsonf")
}}
action(type="omkafka" broker=["{broker}"] topic="syslog" {template})
"""
# How often, the facility and the severity, the program, and the text.
USUAL = [
    (10, "auth.info", "sshd", "Accepted publickey for {user} from {address} port {port} ssh2"),
    (10, "authpriv.info", "sshd", "pam_unix(sshd:session): session closed for user {user}"),
    (2, "auth.info", "sshd", "Failed password for invalid user admin from {address} port {port} ssh2"),
    (8, "cron.info", "CRON", "({user}) CMD (/usr/local/bin/rotate --keep 7)"),
    (8, "daemon.info", "systemd", "Started session-{port}.scope - Session {port} of User {user}."),
    (15, "mail.info", "postfix/smtpd", "connect from unknown[{address}]"),
    (15, "mail.info", "postfix/qmgr", "{id}: from=<{user}@example.com>, size={size}, nrcpt=1 (queue active)"),
    (2, "mail.warning", "postfix/smtpd", "warning: hostname does not resolve to address {address}"),
    (30, "local0.info", "checkout", "order {port} paid in {size} ms"),
]


class Rsyslog(Producer):
    topic, fault = "syslog", "EXT4-fs"
    template = ""

    def start(self):
        text = CONFIGURATION.format(folder=self.folder, broker=self.broker, template=self.template)
        self.spawn("/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", self.write("rsyslog.conf", text))
        until((self.folder / "socket").exists, "rsyslog to listen")
        self._socket = self.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.connect(str(self.folder / "socket"))
        self.step()

    def step(self):
        pick = self.random
        for _, priority, program, text in pick.choices(USUAL, [it[0] for it in USUAL], k=10):
            values = {
                "user": pick.choice(["deploy", "backup", "ann", "root"]),
                "address": f"192.0.2.{pick.randrange(256)}",
                "port": pick.randrange(32_768, 61_000),
                "size": round(pick.lognormvariate(6, 0.4)),
                "id": f"{pick.getrandbits(40):010X}",
            }
            tag = f"{program}[{pick.randrange(300, 32_768)}]"
            self._log(priority, f"web-{pick.randrange(4)}", tag, text.format(**values))

    def plant_fault(self):
        self._log("kern.crit", "web-2", "kernel", "EXT4-fs (sda1): Remounting filesystem read-only")

    def _log(self, priority, host, tag, text):
        facility, severity = priority.split(".")
        number = 8 * SysLogHandler.facility_names[facility] + SysLogHandler.priority_names[severity]
        self._socket.send(f"<{number}>{datetime.now(UTC):%b %e %T} {host} {tag}: {text}".encode())


class RsyslogJson(Rsyslog):
    template = 'template="json"'
