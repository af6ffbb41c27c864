"""From real collectd through Apache Kafka and `init` to the alert of a planted fault.

    python -m benchmarks.collectd

It needs Debian's `collectd-core`, `librdkafka1` and `libyajl2`. The fault is a folder that fills with files.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import kafka_data
from tests.support.broker import LocalBroker

CONFIGURATION = """
Hostname "web-1"
FQDNLookup false
Interval 0.2
BaseDir "{folder}"
PIDFile "{folder}/pid"
TypesDB "/usr/share/collectd/types.db"
LoadPlugin cpu
LoadPlugin interface
LoadPlugin memory
LoadPlugin filecount
LoadPlugin write_kafka
<Plugin filecount>
  <Directory "{folder}/spool">
    Instance "spool"
  </Directory>
</Plugin>
<Plugin write_kafka>
  Property "metadata.broker.list" "{broker}"
  <Topic "collectd">
    Format JSON
  </Topic>
</Plugin>
"""
QUIET_SECONDS, FAULT_SECONDS = 40, 10


def main():
    with tempfile.TemporaryDirectory() as name, LocalBroker() as broker:
        folder, command = Path(name), [sys.executable, "-m", "stream_ad"]
        (folder / "spool").mkdir()
        (folder / "conf").write_text(CONFIGURATION.format(folder=folder, broker=broker.address))
        kafka_data.make_topic(broker.address, "collectd")
        running = [subprocess.Popen(["/usr/sbin/collectd", "-f", "-C", folder / "conf"])]
        try:
            time.sleep(10)
            with (folder / "topology.yaml").open("w") as topology:
                subprocess.run(
                    [*command, "init", "collectd", "--broker", broker.address], stdout=topology, check=True
                )
            running.append(subprocess.Popen([*command, "run", folder / "topology.yaml", "--port", "0"]))
            time.sleep(QUIET_SECONDS)
            for number in range(500):
                (folder / "spool" / str(number)).touch()
            time.sleep(FAULT_SECONDS)
        finally:
            for process in running:
                process.terminate()
                process.wait()
        alerts = [json.loads(it.value()) for it in kafka_data.read(broker.address, "collectd.alerts")]
    firing = [alert for alert in alerts if alert["status"] == "firing"]
    for alert in firing:
        print(alert["key"], alert["summary"])
    sys.exit(None if any("filecount_files" in json.dumps(it) for it in firing) else "the fault was missed")


if __name__ == "__main__":
    main()
