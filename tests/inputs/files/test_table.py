import csv
import io
import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_ad.errors import UserError
from stream_ad.inputs.messages import BadRow
from stream_ad.inputs.values import parse_number
from stream_ad.limits import MESSAGE_BYTES
from tests.support.fuzz import mutate

HEADER = "day,shop,amount\n"
BODY = "2026-03-01,Köln,1234.5\n2026-03-13,Leeds,-2.25\n2026-03-14,NA,7\n"
CLEAN = HEADER + BODY
RECORDS = [
    {"day": "2026-03-01", "shop": "Köln", "amount": 1234.5},
    {"day": "2026-03-13", "shop": "Leeds", "amount": -2.25},
    {"day": "2026-03-14", "shop": "NA", "amount": 7},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(*days):
    return CLEAN.replace("2026-03-01", days[0]).replace("2026-03-13", days[1]).replace("2026-03-14", days[2])


SAVED_AS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2).rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "quoted numbers": CLEAN.replace("1234.5", '"1234.5" '),
    "separator at each line's end": CLEAN.replace("\n", ",\n"),
    "separator after values only": HEADER + BODY.replace("\n", ",\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n  \n"),
    "title": "Sales, March 2026\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# exported, by, hand\n" + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "group names": "Where,,What\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\N{NARROW NO-BREAK SPACE}234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "currency": CLEAN.replace("1234.5", "$1234.5").replace("-2.25", "($2.25)"),
    "minus sign": CLEAN.replace("-2.25", "\N{MINUS SIGN}2.25"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "day first": dated("1/3/2026", "13/3/2026", "14/3/2026"),
    "month first": dated("03/01/26", "03/13/26", "03/14/26"),
    "serial dates": dated("46082", "46094", "46095"),
    "units": HEADER + ",,EUR\n" + BODY,
    "two rows of units": HEADER + "yyyy-mm-dd,name,[1/s]\n-,-,-\n" + BODY,
    "dotted dates": dated("01.03.2026", "13.03.2026", "14.03.2026"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(records, form):
    assert records(SAVED_AS[form]) == RECORDS


def test_lines_left_out_above_the_header_are_mentioned(records):
    notices = []
    records(SAVED_AS["title"], notify=notices.append)
    assert notices == ["line 3 is the header; the lines above it are left out"]


def test_a_table_without_a_header_keeps_its_first_row(records):
    assert records("1,2.5\n3,4\n") == [{"column1": 1, "column2": 2.5}, {"column1": 3, "column2": 4}]


def test_empty_and_repeated_names_lose_no_column(records):
    assert records(",a,a,a_3,100%s\n1,2,3,4,5\n") == [
        {"column1": 1, "a": 2, "a_3_3": 3, "a_3": 4, "100%s": 5}
    ]


def test_missing_values_and_a_stray_word_leave_a_column_numeric(records):
    rows = records('k,x\na,"12.5"\na,oops\na,N/A\na,\na,#DIV/0!\na,NaN\na,3\na,4\n')
    assert [row["x"] for row in rows] == [12.5, "oops", None, None, None, None, 3, 4]


def test_identifiers_with_leading_zeros_stay_text(records):
    assert records("zip,n\n10115,1\n01067,2\n") == [{"zip": "10115", "n": 1}, {"zip": "01067", "n": 2}]


def test_values_in_different_units_are_not_made_into_numbers(records):
    assert [row["t"] for row in records("n,t\n1,5 ms\n2,5 s\n")] == ["5 ms", "5 s"]


@pytest.mark.parametrize(
    ("content", "cause", "option", "value"),
    [
        ('k,x\na,"1,234"\n', "--decimal", {"decimal": "point"}, 1234),
        ("k;x\na;1.234\n", "--decimal", {"decimal": "comma"}, 1234),
        ("k,x\na,01/02/2026\n", "--dates", {"dates": "day-first"}, "2026-02-01"),
        ("k,x\na,01/02/2026\n", "--dates", {"dates": "month-first"}, "2026-01-02"),
        ("k,x\na,Köln\n".encode("cp1252"), "line 2 is not utf-8", {"encoding": "cp1252"}, "Köln"),
        ("k,x\na,Köln\n".encode("utf-16"), "line 1 is not utf-8", {"encoding": "utf-16"}, "Köln"),
    ],
)
def test_what_is_in_doubt_is_refused_until_an_option_settles_it(records, content, cause, option, value):
    with pytest.raises(UserError, match=cause):
        records(content)
    assert records(content, **option) == [{"k": "a", "x": value}]


@pytest.mark.parametrize(
    "content", ["k;x\n" + "a;1\n" * 5000 + "a;1,234\n", 'k,x\n"1,2",1.234\n'], ids=range(2)
)
def test_a_number_in_doubt_is_not_guessed_from_weak_evidence(records, content):
    with pytest.raises(UserError, match=r"column 'x'.*--decimal"):
        records(content)


def test_one_column_settles_the_decimal_mark_of_another(records):
    assert records("x;y\n1.234;0,5\n") == [{"x": 1234, "y": 0.5}]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("2026-03-02,Leeds", "has 2 values where the table has 3 columns"),
        ("2026-03-02,Leeds,1,5", "has 4 values where the table has 3 columns"),
        ('2026-03-02,"Leeds,1', "has an unclosed quote"),
        (HEADER.strip(), "repeats the header"),
    ],
)
def test_a_bad_row_keeps_its_place_and_bytes_and_spoils_no_other(messages, line, fault):
    read = messages(f"{CLEAN}{line}\n{BODY}")
    assert (read[3], read[3].detail) == (line.encode(), f"line 5 {fault}")
    assert [json.loads(message) for message in read[:3] + read[4:]] == RECORDS * 2


def test_rows_of_units_and_totals_are_no_events(records):
    notices = []
    table = f"{HEADER},,EUR\n{BODY}Total,,1239.25\n"
    assert records(table, notify=notices.append) == [*RECORDS, "line 6 is a row of totals"]
    assert notices == ["line 2 holds units or names, and is left out"]
    assert records("t,heat,share\ns,K,1\n0,280,0.5\n1,281,0.5\n")[0] == {"t": 0, "heat": 280, "share": 0.5}


def test_a_dated_row_of_words_is_an_event(records):
    rows = records("at,a,b\n2026-03-01,off,off\n2026-03-02,1,2\n2026-03-03,1,2\n")
    assert rows[0] == {"at": "2026-03-01", "a": "off", "b": "off"}


def test_a_serial_date_keeps_its_time_of_day_and_other_numbers_stay(records):
    rows = records("Datum;time\n46082,04167;46082\n46082,5000028935;46083\n;46084\n")
    assert [it["Datum"] for it in rows] == ["2026-03-01T01:00:00", "2026-03-01T12:00:00.250000", None]
    assert [it["time"] for it in rows] == [46082, 46083, 46084]


def test_a_header_that_fits_few_rows_is_refused(records):
    with pytest.raises(UserError, match="line 2 has 3 values where the table has 2 columns"):
        records("shop,amount\n" + BODY)


def test_a_line_past_the_limit_is_one_bad_row(records):
    read = records(CLEAN + "x" * (MESSAGE_BYTES + 100) + "\n" + BODY)
    assert read == [*RECORDS, "line 5 is longer than 16 MiB", *RECORDS]


def test_rows_beyond_the_sample_follow_its_conventions(records):
    assert records("k;x\n" + "a;1,5\n" * 9000 + "b;2.000\n")[-2:] == [
        {"k": "a", "x": 1.5},
        {"k": "b", "x": 2000},
    ]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.text('ab,;"\n\t|\\é ').map("x{}x".format), st.floats(allow_nan=False, allow_infinity=False)
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_reads_back(records, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("note", "x"), *rows])
    assert records(text.getvalue(), decimal="point") == [{"note": note, "x": x} for note, x in rows]


@settings(derandomize=True, deadline=None)
@given(st.decimals(-(10**12), 10**12, places=2))
def test_grouped_numbers_read_back_under_either_mark(number):
    english = f"{number:,}"
    assert parse_number(english).point == str(number)
    assert parse_number(english.translate(str.maketrans(",.", ".,"))).comma == str(number)


def test_a_damaged_table_gives_json_objects_bad_rows_or_one_clear_error(messages):
    generator = random.Random(3)
    forms = [text.encode() for text in SAVED_AS.values()]
    for _ in range(600):
        try:
            read = messages(mutate(generator, generator.choice(forms)))
        except UserError as error:
            assert "\n" not in str(error)
        else:
            assert all(isinstance(row, BadRow) or type(json.loads(row)) is dict for row in read)
