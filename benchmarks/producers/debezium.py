"""Debezium on PostgreSQL: a snapshot of made-up payments, and then inserts, updates and deletes.

The fault is a payment of a thousand times the usual amount. It needs Debian's `postgresql`, and Maven
fetches Kafka Connect and the connector.
"""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from benchmarks.producers.base import Producer
from tests.support.broker import free_port
from tests.support.workers import until

# The converters are those of the connect-standalone.properties that comes with Kafka.
CONNECT = """
bootstrap.servers={broker}
listeners=http://127.0.0.1:{port}
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
offset.storage.file.filename=offsets
plugin.discovery=service_load
"""
CONNECTOR = """
name=shop
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.hostname=127.0.0.1
database.port={port}
database.user=postgres
database.dbname=postgres
topic.prefix=shop
"""
TABLE = """
CREATE TABLE payments (
    id bigserial PRIMARY KEY,
    merchant text NOT NULL,
    amount numeric(12, 2) NOT NULL,
    fee numeric,
    currency char(3) NOT NULL,
    status text NOT NULL DEFAULT 'authorised',
    note text,
    created_at timestamptz NOT NULL DEFAULT now(),
    settled_at timestamp,
    due date DEFAULT current_date + 30
);
"""
SETTLE = "UPDATE payments SET status = 'settled', settled_at = now() WHERE"
SNAPSHOT_ROWS = 3_000


class Debezium(Producer):
    topic, fault = "shop.public.payments", "amount"

    def start(self):
        port = self._start_postgres()
        self._run(TABLE)
        for row in range(SNAPSHOT_ROWS, 0, -1):
            self._insert(created=f"now() - interval '{row} minutes'")
        self._rows = SNAPSHOT_ROWS
        self._run(f"{SETTLE} id <= {SNAPSHOT_ROWS - 200};")

        fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={self.folder / 'jars'}"]
        subprocess.run(["mvn", "-B", "-q", "-f", Path(__file__).with_name("pom.xml"), *fetch], check=True)
        self.spawn(
            *("java", "-cp", "jars/*", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "org.apache.kafka.connect.cli.ConnectStandalone",
            self.write("connect.properties", CONNECT.format(broker=self.broker, port=free_port())),
            self.write("connector.properties", CONNECTOR.format(port=port)),
        )

    def step(self):
        for _ in range(3):
            self._insert()
        self._rows += 3
        recent, old = self._rows - self.random.randrange(200), self.random.randrange(self._rows)
        self._run(f"{SETTLE} id = {recent};")
        if self.random.random() < 0.2:
            self._run(f"DELETE FROM payments WHERE id = {old};")

    def plant_fault(self):
        self._insert(times=1_000)

    def _insert(self, times=1, created="now()"):
        pick = self.random
        amount, merchant = times * pick.lognormvariate(3.5, 0.6), f"shop-{pick.randrange(12)}"
        currency = pick.choices(["EUR", "USD", "GBP"], [6, 3, 1])[0]
        note = f"'Invoice {pick.randrange(10**6)}'" if pick.random() < 0.7 else "NULL"
        self._run(
            "INSERT INTO payments (merchant, amount, fee, currency, note, created_at) VALUES "
            f"('{merchant}', {amount:.2f}, {0.25 + 0.014 * amount:.4f}, '{currency}', {note}, {created});"
        )

    def _start_postgres(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        port, data = free_port(), self.folder / "data"
        data.mkdir()
        owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if owner:
            self.folder.chmod(0o755)
            shutil.chown(data, **owner)
        initdb = [programs / "initdb", "-D", data, "-U", "postgres", "--auth=trust", "--no-sync"]
        subprocess.run(initdb, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **owner)
        address = "-h", "127.0.0.1", "-p", str(port)
        settings = "--wal_level=logical", "--fsync=off", "--log_min_messages=panic", "-k", ""
        self.spawn(programs / "postgres", "-D", data, *address, *settings, stop=signal.SIGINT, **owner)
        until(lambda: subprocess.call([programs / "pg_isready", "-q", *address]) == 0, "PostgreSQL")
        client = programs / "psql", *address, "-qXU", "postgres", "-v", "ON_ERROR_STOP=1"
        self._client = self.spawn(*client, stdin=subprocess.PIPE, text=True)
        return port

    def _run(self, statement):
        print(statement, file=self._client.stdin, flush=True)
