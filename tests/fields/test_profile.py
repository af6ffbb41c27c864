import random

import msgspec
import pytest

from stream_ad.fields.profile import FieldProfile, FieldType, has_time_name, type_of_first_number

NOW = 1_772_366_407


def jumbled(low, high):
    return random.Random(0).choices(range(low, high), k=48)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("amount", jumbled(0, 1000), FieldType.NUMBER),
        ("amount", [str(it / 4) for it in jumbled(0, 1000)], FieldType.NUMBER),
        ("heap", jumbled(2**30, 2**30 + 9000), FieldType.NUMBER),
        ("heap", jumbled(3 * 2**30, 3 * 2**30 + 9000), FieldType.NUMBER),
        ("country", ["de", "fr", "us"] * 16, FieldType.CATEGORY),
        ("approved", [True, False] * 24, FieldType.CATEGORY),
        ("area", ["01067", "04109"] * 24, FieldType.CATEGORY),
        ("status", [200, 404, 500] * 16, FieldType.CATEGORY),
        ("row", range(48), FieldType.COUNTER),
        ("requests", [*range(100, 124), *range(24)], FieldType.COUNTER),
        ("seen", [f"2026-03-{day:02}" for day in jumbled(1, 29)], FieldType.TIME),
        ("seen", jumbled(20260301, 20260329), FieldType.TIME),
        ("seen", jumbled(NOW * 1000, NOW * 1000 + 9000), FieldType.TIME),
        ("order_id", jumbled(0, 10**6), FieldType.ID),
        ("note", [f"order {it}" for it in range(48)], FieldType.ID),
    ],
)
def test_a_type_follows_from_the_name_and_the_values(name, values, expected):
    assert FieldProfile.of([None, *values], 48).infer_type(name) == expected


def test_a_counter_of_each_key_is_found_among_interleaved_keys():
    profile = FieldProfile()
    for step in range(48):
        profile.add(1000 + 100 * (step % 3) + step, slot=step % 3)
    assert profile.infer_type("requests") == FieldType.COUNTER


@pytest.mark.parametrize(
    ("name", "number", "expected"),
    [
        ("updated_at", NOW, FieldType.TIME),
        ("bytes", NOW, FieldType.NUMBER),
        ("uptime_ms", NOW, FieldType.NUMBER),
        ("response_time", 120, FieldType.NUMBER),
        ("hostId", 7, FieldType.CODE),
        ("status", 0.5, FieldType.NUMBER),
    ],
)
def test_one_number_is_typed_by_its_name_and_size(name, number, expected):
    assert type_of_first_number(name, float(number)) == expected


def test_the_names_of_times_are_told_from_others():
    assert all(
        map(has_time_name, ["t", "ts", "event.at", "unixtime", "createdAt", "backupTime", "@timestamp"])
    )
    assert not any(map(has_time_name, ["lat", "counts", "uptime", "runtime_ns"]))


def test_a_profile_is_stored_as_earlier_releases_stored_it():
    profile = FieldProfile.of([5, 7, 6.5, 1], 4)
    profile.digests = {9}
    assert msgspec.to_builtins(profile) == [4, 4, 0, 1, 1, 3, 1, 3, 1.0, 7.0, 1.0, {0: 1.0}, [9], True]
