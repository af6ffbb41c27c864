from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert, Member
from stream_ad.alerting.incidents import IncidentGrouper
from stream_ad.service.notifications import ActiveAlerts
from stream_ad.topology.alertmanager import AlertmanagerSettings

FIRING = Alert("p/0/7", "firing", "p", 0, 7, "m-1", "1999-01-01T00:00:00.000Z", "warning", 1e-9, 1, "odd", [])
RESOLVED = replace(FIRING, status="resolved", offset=50, cause="accepted", summary="the new normal")
WEEK = 7 * 86_400


def active(*alerts, live=True, delivered=False):
    """Each alert comes with the second at which it was sent and read."""
    active = ActiveAlerts("shop", AlertmanagerSettings(urls="http://127.0.0.1:9093"), "http://console")
    active.live = live
    grouper = IncidentGrouper()
    for alert, second in alerts:
        began = int(alert.id.rpartition("/")[2]) * 20_000  # so that near offsets make one incident
        member = Member(alert, alert.key, began, began, f"{alert.key}: odd", "")
        if group := grouper.add(member):
            active.add(group.id, member, second, second)
            if delivered:
                active.mark_delivered(active.notifications(second), second)
    return active


def ends(active, now):
    return [notification.ends for notification in active.notifications(now)]


def test_times_are_the_wall_clocks_and_figures_are_no_labels():
    alert = replace(FIRING, labels={"on-call": "ada", "2nd": "x", "pipeline": "other", "severity": "page"})
    (notification,) = active((alert, 60)).notifications(120)
    payload = notification.payload(120, resend=60)

    assert (payload["startsAt"][:19], payload["endsAt"][:19]) == (
        "1970-01-01T00:01:00",
        "1970-01-01T00:06:00",
    )
    assert payload["labels"] == {
        "alertname": "StreamAdAnomaly",
        "app": "shop",
        "pipeline": "p",
        "exported_pipeline": "other",
        "incident": "p/0/7",
        "entity": "m-1",
        "key": "m-1",
        "type": "anomaly",
        "severity": "page",
        "on_call": "ada",
        "_2nd": "x",
    }
    assert {"summary": "m-1: odd", "p_value": "1e-09", "id": "p/0/7"}.items() <= payload[
        "annotations"
    ].items()


def test_a_brief_incident_waits_for_alertmanager_and_then_stays_long_enough_to_be_passed_on():
    brief = active((FIRING, 0), (RESOLVED, 1))
    assert [(each.ends, each.annotations["summary"]) for each in brief.notifications(5_000)] == [
        (None, "m-1: odd")
    ]
    brief.mark_delivered(brief.notifications(5_000), 5_000)
    assert [ends(brief, now) for now in (5_359, 5_361, 9_000)] == [[None], [5_360], []]


def test_after_a_restart_only_what_is_still_open_fires():
    other = replace(FIRING, id="p/0/9", key="m-2")
    notifications = active((FIRING, 0), (other, 0), (RESOLVED, 1), live=False).notifications(5_000)
    assert [(dict(notification.labels)["key"], notification.ends) for notification in notifications] == [
        ("m-2", None)
    ]


def test_a_workers_repeat_reopens_nothing():
    assert ends(active((FIRING, 0), (RESOLVED, 500), (FIRING, 510), live=False), 520) == [500]


def test_the_end_of_an_earlier_incident_leaves_the_keys_next_one_firing():
    later = replace(FIRING, id="p/0/99")
    assert ends(active((FIRING, 0), (later, 500), (RESOLVED, 510), live=False), 900) == [510, None]


def test_an_escalation_takes_the_warnings_place_and_a_later_notifier_knows_only_that():
    alerts = (FIRING, 0), (replace(FIRING, severity="critical"), 500)
    for live, shown in ((True, {"warning": 500, "critical": None}), (False, {"critical": None})):
        notifications = active(*alerts, live=live, delivered=True).notifications(600)
        assert {dict(it.labels)["severity"]: it.ends for it in notifications} == shown


def test_entities_of_one_incident_share_an_alert_unless_their_labels_route_them_apart():
    other = replace(FIRING, id="p/0/8", key="m-2")
    routed = replace(FIRING, id="p/1/8", key="m-3", labels={"team": "db"})
    shared, own = (
        dict(it.labels) for it in active(*((it, 0) for it in (FIRING, other, routed))).notifications(1)
    )
    assert (shared["incident"], "entity" in shared, "key" in shared) == ("p/0/7", False, False)
    assert (own["incident"], own["entity"], own["team"]) == ("p/0/7", "m-3", "db")


def test_an_incident_whose_end_never_comes_does_not_fire_for_ever():
    assert [ends(active((FIRING, 0)), now) for now in (WEEK - 1, WEEK + 1)] == [[None], [WEEK]]


def test_a_mute_ends_what_is_firing_until_it_is_over():
    alerts = active((FIRING, 0), delivered=True)
    assert [(it.ends, it.annotations["cause"]) for it in alerts.notifications(50, ["m-1"])] == [(50, "muted")]
    assert [it.ends for it in alerts.notifications(60, ["m-1"])] == [50]
    assert [(it.ends, it.url) for it in alerts.notifications(70, ["m-2"])] == [
        (None, "http://console/incidents/p/0/7")
    ]
    blind = active((replace(FIRING, type="blind"), 0), delivered=True)
    assert [it.ends for it in blind.notifications(50, ["m-1"])] == [None]
