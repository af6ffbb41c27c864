import json

from tests.support.commands import stream_ad


def test_a_key_is_counted_over_all_source_partitions_and_across_a_restart(shop):
    shop.create(partitions=2)
    alerts = {"limits": {"cards": {"above": 3}}}
    features = {"cards": {"distinct": "card", "over": "1h"}}
    shop.pipelines(p={"key": "device", "time": "at", "features": features, "alerts": alerts})
    for cards in ("ab", "cd"):
        for partition, card in enumerate(cards):
            rows = ({"device": "one", "card": card}, {"device": f"own-{card}", "card": card})
            shop.send_values(
                *(json.dumps(it | {"at": 1_772_323_200}).encode() for it in rows), partition=partition
            )
        shop.work()

    [alert] = [json.loads(message.value()) for message in shop.output("alerts")]
    assert (alert["key"], alert["summary"]) == ("one", "cards is 4, above its limit of 3")
    checked = stream_ad("check", shop.path, "--broker", shop.broker)
    assert checked.status == 0, checked.out
