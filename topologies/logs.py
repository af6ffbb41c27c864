"""Prints made-up logs as Fluent Bit ships them, for logs.yaml: daily deploys, and one bad release."""

import json
from datetime import datetime

from stream_ad.demo.scenarios import logs_scenarios


def lines():
    for message in logs_scenarios()[0].messages:
        entry = json.loads(message)
        service, day = entry["service"], entry["time"][8:10]
        pod = {"namespace_name": "shop", "pod_name": f"{service}-{day}", "container_name": "main"}
        shipped = {
            "@timestamp": datetime.fromisoformat(entry["time"]).timestamp(),
            "stream": "stdout",
            "log": f"{entry['level']} {entry['message']}\n",
            "kubernetes": pod | {"labels": {"app": service}},
        }
        yield json.dumps(shipped)


if __name__ == "__main__":
    print("\n".join(lines()))
