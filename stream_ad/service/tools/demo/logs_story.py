"""What `demo --kind logs` streams."""

import msgspec

from stream_ad.service.tools.demo.made_logs import Fleet
from stream_ad.service.tools.demo.stories import Chapter


def logs_story() -> list[Chapter]:
    fleet = Fleet(services=6, days=4, lines_a_day=2_000, bad_day=3, seed=1)
    entries = fleet.entries()
    bad = next(entry for entry in entries if entry.faulty)
    return [
        Chapter(
            "services",
            {"kind": "logs", "key": "service"},
            [
                f"{len(entries):,} made-up log lines of {fleet.services} services over {fleet.days} days, "
                "everyday errors included, on default settings.",
                f"Each of the {fleet.services * fleet.days} deploys brings new messages and drops old ones. "
                f"One is bad: that of {bad.service} on the last day.",
                "On the first day, a rare everyday error is still new, and may alert once.",
            ],
            [msgspec.json.encode(entry.document()) for entry in entries],
        )
    ]
