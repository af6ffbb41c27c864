"""What is private stays out of the outputs, also when the topology has a slip."""

import random

import pytest

from stream_ad.inputs.paths import covers, has_field, overlaps, parse_path
from stream_ad.redaction import Redaction
from stream_ad.settings.section import Misplaced
from stream_ad.wording import shortened
from tests.support import series
from tests.support.logs import line, ordinary
from tests.support.streams import Run, pipeline, run

SECRET = "topsecret"


def payments(card):
    chance = random.Random(0)
    usual = [{"amount": chance.gauss(50, 5), **card(chance.choice("ab"))} for _ in range(3000)]
    return [*usual, {"amount": 98765.0, "payment_id": "p-77", **card(SECRET)}]


def published(done):
    scores, alerts = done.published
    return (b"".join(scores) + alerts).decode()


@pytest.mark.parametrize(
    ("setting", "field", "is_covered", "is_shown_by_it"),
    [
        ("cards.number", "cards.0.number", True, True),
        ("cards.number", "cards.0", False, True),
        ("cards.number", '"cards.3.number"', True, True),
        ("cards.number", "cards.0.brand", False, False),
        ("cards.0.number", "cards.1.number", False, False),
        ("cards.0.number", "cards.number", False, True),
    ],
)
def test_a_path_goes_through_lists(setting, field, is_covered, is_shown_by_it):
    paths = parse_path(setting), parse_path(field)
    assert (covers(*paths), overlaps(*paths)) == (is_covered, is_shown_by_it)


def test_a_field_that_is_null_or_empty_is_there():
    document = {"cards": [{"brand": 1}, {"number": None}], "a.b": []}
    assert [has_field(document, parse_path(it)) for it in ("cards.number", "a.b", "cards.numbr")] == [
        True,
        True,
        False,
    ]


def test_a_redacted_field_of_each_item_is_never_quoted():
    done = run(payments(lambda it: {"cards": [{"number": it}]}), redact=["cards.number"])
    assert done.firing and SECRET not in published(done) and "98,765" in published(done)


def test_a_path_that_matches_nothing_stops_all_values_from_being_quoted():
    done = run(payments(lambda it: {"card": {"number": it}}), redact=["card.numbr"])
    assert done.firing[-1].summary.endswith("until each field in `redact` has been seen")
    assert not any(it in published(done) for it in (SECRET, "98,765", ":98765", "p-77"))
    assert sum("'card.numbr'" in it for it in done.gathered("notices")) == 1


def test_values_are_quoted_from_the_message_that_has_the_field_whatever_the_batches():
    rows = series.readings(series.MONDAY + 60 * series.np.arange(90), cpu=series.wobble(90))
    rows[40] |= {"owner": "ann"}
    settings = pipeline(kind="metrics", time="at", redact=["owner"])
    whole = Run(settings).feed(rows)
    assert [at for at, it in enumerate(whole.messages) if "values" in it] == list(range(40, 90))
    assert Run(settings).feed(rows[:41], [7, 40]).restart().feed(rows[41:]).published == whole.published


@pytest.mark.parametrize("typed", ["card.numbr", "card.nubmer", "Card_Number"])
def test_a_slip_that_would_show_the_key_is_refused(typed):
    with pytest.raises(Misplaced, match=r"would leave 'card\.number' in the outputs"):
        pipeline(key="card.number", redact=[typed])


def test_another_name_is_no_slip():
    assert not pipeline(key="user_id", redact=["user_ip", "user_id2"]).settings.hides_key


@pytest.mark.parametrize(
    "private", ["ann.lee+x@mail.example.org", "4111111111111111", "4111 1111 1111 1111", "3782-822463-10005"]
)
def test_an_address_or_a_card_number_in_a_line_is_masked(private):
    lines = [*ordinary(3000), line(3000, f"Refund to {private} bounced.", "ERROR")]
    done = run(lines, kind="logs")
    assert [it.summary for it in done.firing] == ["new ERROR message: Refund to [redacted] bounced."]
    assert private in run(lines, kind="logs", mask=False).firing[0].summary


def test_the_words_that_are_blamed_give_no_address_away():
    texts = [{"text": "the parcel has not come yet"}] * 3000
    [alert] = run(
        [*texts, {"text": "mail zorblat@quuxmail.example"}], kind="text", detectors=["ngram"]
    ).firing
    assert "zorblat" not in repr(alert) and "quuxmail" not in repr(alert)


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112",
        "blk_-4111111111111111",
        "0.4111111111111111",
        "1772366407123",
        "root@db7",
        "lib@1.2.3",
    ],
)
def test_what_only_looks_like_one_is_not(text):
    assert Redaction([]).masked(text) == text


@pytest.mark.parametrize("private", ["4111 1111 1111 1111", "no.4111111111111111", "zorblat@quux.example"])
def test_a_quotation_that_is_cut_shows_no_part_of_one(private):
    for before in range(175, 200):
        quoted = Redaction([]).masked(shortened(f"{'x' * before} {private} and so on and so forth"))
        assert "411" not in quoted and "zor" not in quoted and len(quoted) <= 200


def test_a_redacted_value_is_taken_out_in_any_case_and_spacing():
    text, document = "Dear HILDE\n Red, or hilde red", {"name": "Hilde Red "}
    assert Redaction(["name"]).scrub(text, document) == "Dear [redacted], or [redacted]"


def test_a_log_lines_blamed_words_give_no_address_away():
    late = line(3000, f"Job {'done ' * 45}by zorblat@quuxmail.example for 4111 1111 1111 1111", "ERROR")
    done = run([*ordinary(3000), late], kind="logs", detectors=["ngram"], alerts={"false_alarms": 0.01})
    [alert] = [it for it in done.firing if it.offset == 3000]
    assert not any(it in repr(alert) for it in ("zorblat", "quuxmail", "4111"))
