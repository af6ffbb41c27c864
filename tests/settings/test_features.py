import pytest

from stream_ad.errors import UserError
from stream_ad.offline.overrides import Overrides, apply_overrides

GAP = {"since_last": True}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"key": []}, "features: features need a `key`"),
        ({"kind": "metrics"}, "features: only `kind: records`"),
        ({"kind": "metrics", "window": "1m"}, "features: .* `window`"),
        ({"types": {"f": "category"}}, "types.f: a feature has its own type"),
        ({"filter": {"f": {"above": 1}}}, "features.f: `filter` reads f before"),
        ({"features": {"card": GAP}}, "features.card: `key` reads card before"),
        ({"features": {"f": GAP, "g": {"first_seen": "f.a"}}}, "features.f: `features.g` reads f.a"),
        ({"features": {"a.b": GAP}}, "name a feature with letters"),
        ({"features": {f"f{at}": GAP for at in range(65)}}, "at most 64"),
        ({"features": {"f": {}}}, "features.f: give one of count"),
        ({"features": {"f": {"cuont": True}}}, "did you mean 'count'"),
        ({"features": {"f": {"count": True}}}, "features.f: `count` needs .* `over: 1h`"),
        ({"features": {"f": {"count": True, "over": "0s"}}}, "features.f.over: must be at least"),
        ({"features": {"f": {"count": True, "over": "40d"}}}, "features.f.over: must be at most 31 days"),
        ({"features": {"f": GAP | {"over": "1h"}}}, "features.f.over: only count"),
        ({"features": {"f": GAP | {"first_seen": "a"}}}, "features.f.first_seen: this feature is already"),
        ({"features": {"f": GAP | {"tolerance_km": 1}}}, "this is for `speed`"),
        ({"features": {"f": {"speed": "lat"}}}, "features.f.speed: name the latitude and the longitude"),
    ],
)
def test_a_mistake_is_named(given, said):
    with pytest.raises(UserError, match=said):
        apply_overrides({"key": "card", "features": {"f": GAP}} | given, Overrides())
