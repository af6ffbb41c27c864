import numpy as np

from tests.support.series import clock, opened_after, readings, watched

AT = 2500


def test_a_counter_of_rare_events_falls_quiet_and_a_burst_of_them_recovers():
    events = np.random.default_rng(0).poisson(0.02, AT + 100)
    events[AT : AT + 5] = 200
    ran = watched(readings(clock(len(events), 15), errors=np.cumsum(events)))
    assert [alert.offset for alert in opened_after(ran, 400)] == [AT]
    assert [alert.severity for alert in ran.firing].count("critical") == 1
    assert ran.resolved[-1].cause == "recovered"


def outage_of_a_counter():
    requests = np.random.default_rng(0).poisson(100, AT + 20)
    requests[AT:] = 0
    return np.cumsum(requests)


def test_a_crash_loop_does_not_make_a_gauge_of_a_counter():
    total, random = outage_of_a_counter(), np.random.default_rng(0)
    for restart in range(1000, 1060, 2):
        total[restart:] -= total[restart] - random.integers(200)
    [alert] = opened_after(watched(readings(requests=total)), 1100)
    assert AT <= alert.offset < AT + 4
    assert alert.summary.startswith("requests rises by 0 a second")


def test_a_counter_that_was_taken_for_a_gauge_is_known_in_the_end():
    total = outage_of_a_counter()
    total[3] -= 150
    assert [alert.offset for alert in opened_after(watched(readings(requests=total)), 1100)] == [AT]


def test_a_scrape_just_after_another_gives_no_wild_rate():
    seconds = np.sort(np.r_[clock(AT, 15), clock(AT, 15)[500::700] + 0.02])
    total = np.cumsum(np.random.default_rng(0).poisson(5 * np.diff(seconds, prepend=seconds[0])))
    assert not watched(readings(seconds, requests=total)).firing


def test_a_heap_is_no_counter_so_its_leak_is_found():
    heap, used = [], 200.0
    for at, allocated in enumerate(np.random.default_rng(0).gamma(4, 5, AT + 100)):
        used = 200 + allocated if used > 900 and at < AT else used + allocated
        heap.append(used)
    [alert] = opened_after(watched(readings(heap=heap)), 1000)
    assert AT < alert.offset < AT + 60


def test_what_stood_still_and_then_climbs_is_no_counter_and_stays_a_fault():
    ran = watched(readings(waiting=np.r_[np.zeros(AT), np.cumsum(np.full(2000, 20))]))
    assert (ran.firing[0].offset, ran.resolved) == (AT, [])


def test_a_fall_that_is_no_reset_is_a_fault_and_a_slight_one_is_not():
    total = 10**6 + np.cumsum(np.random.default_rng(0).poisson(500, AT + 1))
    total[1000:] -= 2000
    total[AT] = total[AT - 1] - 400_000
    [alert] = watched(readings(rows=total)).firing
    assert (alert.offset, alert.summary) == (AT, "rows has fallen by 400,000; it had only grown")


def test_a_field_that_is_a_counter_on_other_keys_is_one_before_it_has_moved():
    count, random = 600, np.random.default_rng(0)
    errors = np.cumsum(random.poisson([1, 1, 0], (count, 3)), axis=0)
    errors[300:, 2] += 1
    errors[500:, 2] += 50
    ran = watched(
        readings(np.repeat(clock(count), 3), host=[*"abc"] * count, errors=errors.ravel()), key="host"
    )
    assert [(alert.key, alert.offset // 3) for alert in ran.firing] == [("c", 500)]


def test_a_gauge_that_creeps_up_in_steps_soon_stops_alerting():
    assert not opened_after(watched(readings(percent=40 + np.arange(5000) // 500)), 2000)
