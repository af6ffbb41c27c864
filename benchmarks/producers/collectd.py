"""collectd on this machine's own counters. The fault is a folder that fills with files.

It needs Debian's `collectd-core`, `librdkafka1` and `libyajl2`.
"""

from benchmarks.producers.base import Producer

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


class Collectd(Producer):
    topic, fault = "collectd", "filecount_files"

    def start(self):
        (self.folder / "spool").mkdir()
        settings = self.write("collectd.conf", CONFIGURATION.format(folder=self.folder, broker=self.broker))
        self.spawn("/usr/sbin/collectd", "-f", "-C", settings)

    def plant_fault(self):
        for number in range(500):
            (self.folder / "spool" / str(number)).touch()
