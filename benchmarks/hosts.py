"""Made-up hosts, each with 200 series like Telegraf's usual ones, in the formats that producers send."""

import numpy as np

INTERVAL = 15  # seconds
_CPU = "user system idle nice iowait irq softirq steal guest guest_nice"
_MEMORY = (
    "active available buffered cached committed dirty free inactive mapped page_tables shared slab"
    " sreclaimable sunreclaim swap_cached swap_free used used_percent vmalloc_used write_back"
)
_DISK_IO = (
    "reads writes read_bytes write_bytes read_time write_time io_time merged_reads merged_writes"
    " weighted_io_time discards"
)
_NET = "bytes_sent bytes_recv packets_sent packets_recv err_in err_out drop_in drop_out"
# A name, the tags of each of its instances, its fields, and whether they are counters.
_MEASUREMENTS = [
    ("cpu", [{"cpu": f"cpu{it}"} for it in (*range(8), "-total")], [f"usage_{it}" for it in _CPU.split()], 0),
    ("mem", [{}], _MEMORY.split(), 0),
    (
        "disk",
        [{"path": it, "fstype": "ext4"} for it in ("/", "/var", "/data")],
        ["free", "used", "used_percent", "reserved", "inodes_free", "inodes_used", "inodes_used_percent"],
        0,
    ),
    ("diskio", [{"name": f"sd{it}"} for it in "abc"], _DISK_IO.split(), 1),
    ("net", [{"interface": f"eth{it}"} for it in range(2)], _NET.split(), 1),
    ("system", [{}], ["load1", "load5", "load15", "n_users", "sockets", "files", "timers"], 0),
    ("processes", [{}], ["blocked", "running", "sleeping", "stopped", "zombies", "threads", "idle"], 0),
    ("swap", [{}], ["free", "used", "used_percent"], 0),
    ("kernel", [{}], ["context_switches", "interrupts", "processes_forked"], 1),
]
_IS_COUNTER = {field: bool(counts) for _, _, fields, counts in _MEASUREMENTS for field in fields}
FIELDS = list(_IS_COUNTER)
SERIES = [field for _, instances, fields, _ in _MEASUREMENTS for _ in instances for field in fields]
_BOOTED = 1_700_000_000


class Readings:
    """Each field has its own level in all hosts. A gauge follows the day, and a counter rises steadily."""

    def __init__(self, fields, seed=0):
        self._levels = np.array([20.0 + FIELDS.index(it) % 50 for it in fields])
        self._is_counter = np.array([_IS_COUNTER[it] for it in fields])
        self._chance = np.random.default_rng(seed)

    def at(self, second, step=INTERVAL):
        """A counter's rate is equally noisy at any `step` between readings."""
        noise = self._chance.normal(size=len(self._levels))
        gauges = self._levels * (1 + 0.2 * np.sin(second * 2 * np.pi / 86_400) + 0.05 * noise)
        totals = 100 * self._levels * (second - _BOOTED + step / 30 * noise)
        return np.where(self._is_counter, totals, gauges)


def _number(field):
    return "%d" if _IS_COUNTER[field] else "%.6f"


def _telegraf(name, tags, fields):
    tags = ",".join(f'"{tag}":"{value}"' for tag, value in sorted(tags.items()))
    fields = ",".join(f'"{it}":{_number(it)}' for it in fields)
    return [f'{{"fields":{{{fields}}},"name":"{name}","tags":{{{tags}}},"timestamp":TIME}}']


def _influx(name, tags, fields):
    tags = ",".join(f"{tag}={value}" for tag, value in sorted(tags.items()))
    fields = ",".join(f"{it}={_number(it)}{'i' * _IS_COUNTER[it]}" for it in fields)
    return [f"{name},{tags} {fields} TIME000000000"]


def _prometheus(name, tags, fields):
    tags = {"instance" if tag == "host" else tag: value for tag, value in tags.items()} | {"job": "node"}
    labels = ",".join(f'"{tag}":"{value}"' for tag, value in sorted(tags.items()))
    return [
        f'{{"labels":{{"__name__":"{name}_{it}",{labels}}},"name":"{name}_{it}","timestamp":"DATE",'
        f'"value":"{_number(it)}"}}'
        for it in fields
    ]


FORMATS = {"telegraf": _telegraf, "influx": _influx, "prometheus": _prometheus}


class Fleet:
    def __init__(self, of_format):
        self._readings = Readings(SERIES)
        self._template = "\n".join(
            message
            for name, instances, fields, _ in _MEASUREMENTS
            for tags in instances
            for message in FORMATS[of_format](name, tags | {"host": "HOST"}, fields)
        )

    def messages(self, host, second, fault=1.0):
        """One host's report. `fault` multiplies its first series."""
        values = self._readings.at(second)
        values[0] *= fault
        text = (self._template % tuple(values.tolist())).replace("HOST", host).replace("TIME", str(second))
        return text.replace("DATE", f"{np.datetime64(second, 's')}Z").encode().split(b"\n")
