"""Reports as Chromium shows them, with no network."""

import io
import math
import random
import re
from functools import partial

import numpy as np
import pytest
from PIL import Image

from stream_ad.offline import job
from stream_ad.offline.report import series
from stream_ad.offline.report.view import TopK
from stream_ad.pages.series import MaxDownsampler
from tests.support import logs, pictures
from tests.support.commands import payments, stream_ad, write_lines

MARKUP = "</svg></title><img src=x onerror=alert(1)>\"'&amp;<script>"
START = 1_772_323_200


@pytest.fixture
def write(tmp_path):
    def write(source, *flags):
        source = write_lines(tmp_path / "input.jsonl", source) if isinstance(source, list) else source
        result = stream_ad("replay", source, *flags, "--report", tmp_path / "report.html")
        assert result.status == 0, result.err
        return tmp_path / "report.html"

    return write


@pytest.fixture
def report(browser, write):
    """Every report must load nothing, make the browser say nothing, and fit its window."""
    page, heard = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.endswith("report.html") or heard.append(request.url))
    page.on("console", lambda message: heard.append(message.text))

    def report(source, *flags):
        page.goto(write(source, *flags).as_uri())
        assert heard == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield report
    page.close()


def box(locator):
    return locator.first.evaluate("mark => mark.getBoundingClientRect().toJSON()")


def hosts(count, minutes, faulty=None):
    """A wave with a period of an hour. The faulty host has a spike two thirds of the way."""
    dice = random.Random(0)
    return [
        {
            "at": START + 60 * minute,
            "host": f"h{host}",
            "load": 50 + 9 * math.sin(minute * math.pi / 30) + dice.gauss(0, 1) + 90 * spike,
        }
        for minute in range(minutes)
        for host in range(count)
        for spike in [host == faulty and minute == 2 * minutes // 3]
    ]


SERIES = ("--kind", "metrics", "--time", "at", "--key", "host")


def test_an_outlying_record_stands_apart_and_labels_give_curves(report):
    page = report(payments(), "--label", "fraud", "--kind", "records")
    cloud, outlier = (
        box(page.locator(f"#projection {it}")) for it in (".ordinary.cloud", ".point.flagged.true")
    )
    assert outlier["left"] > cloud["right"]
    assert "amount is 1,000,000,000 (usually" in page.inner_text("#oddest tbody tr")
    assert "fraud" not in page.inner_text("#projection") + page.inner_text("#oddest")
    assert page.locator("#labels .curve").count() == 2 * page.locator("#labels tbody tr").count() > 4
    assert "AUROC 1.0000" in page.inner_text("#labels")
    page.locator("#scores a text").last.click()
    assert "amount is 1,000,000,000" in page.inner_text("tr:has(:target)")


def test_it_leads_with_the_catch_and_tells_true_alerts_from_false(report):
    rows = [
        row | {"order_id": 7000 + at, "ticket_ref": f"<b>{at * 7919:x}z"} for at, row in enumerate(payments())
    ]
    rows[900]["seconds"], rows[600]["fraud"] = 1e9, 1
    page = report(rows, "--label", "fraud", "--kind", "records", "--set", "alerts.false_alarms=1e-5")
    assert page.inner_text("#caught").startswith("Caught 1 of 2 labelled anomalies, and flagged 1 of")
    false, true = page.locator("#alerts tbody tr").all_inner_texts()
    assert re.search(r"replay/0/900\s+order_id 7900\s+ticket_ref <b>6cc03cz\s+false", false)
    assert re.search(r"replay/0/1400\s+order_id 8400\s.*\s+true", true)
    assert re.search(r"replay/0/1400\s+order_id 8400", page.inner_text("#oddest"))

    chart = page.locator("#scores svg")
    caught, cross, missed, line = (
        box(chart.locator(it)) for it in (".caught", ".crosses", ".missed", ".threshold")
    )
    assert missed["x"] < cross["x"] < caught["x"]
    assert max(caught["y"], cross["y"]) < line["y"]
    four, ten = (box(chart.locator(".upward text").get_by_text(it, exact=True)) for it in ("4", "10"))
    assert ten["top"] < line["y"] < four["bottom"]  # 1e-5 is a score of 5
    assert page.inner_text("#budgets .in-force").split() == ["1e-5", "in", "force", "2", "2", "1", "1"]

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("#budgets .scroll").evaluate("it => it.scrollWidth <= it.clientWidth")


def test_an_id_that_is_redacted_or_no_id_is_not_shown(write):
    rows = [
        row
        | {"card_id": f"secret-{at}", "ref": f"r/secret-{at}", "email": f"ann{at}@x.org", "note": f"a b{at}"}
        for at, row in enumerate(payments())
    ]
    flags = ("--kind", "records", "--ignore", "email", "--ignore", "ref")
    assert "card_id secret-1400" in write(rows, *flags).read_text()
    page = write(rows, *flags, "--set", "redact=card_id").read_text()
    assert "ref r/[redacted]" in page and not re.search("secret-|ann1400|b1400", page)


def test_of_many_alerts_the_strongest_are_listed_and_some_false_ones(report):
    rows = payments(2400, fault_at=None)
    for at, row in enumerate(rows[400::10]):
        row |= {"amount": 1e3, "fraud": at % 10 > 0}
    limit = "alerts={limits: {amount: {above: 500}}, resolve_after: 1}"
    page = report(rows, "--label", "fraud", "--kind", "records", "--set", limit)
    assert re.search(r"The 50 strongest of \d{3} alerts", page.inner_text("#alerts"))
    assert page.locator("#alerts tbody tr").count() <= 60
    assert page.locator("#alerts .verdict.false").count() >= 10


def test_a_faulty_series_among_many_comes_first_with_its_range_and_alert(report, monkeypatch):
    monkeypatch.setattr(job, "BATCH_SIZE", 500)
    page = report(hosts(20, 600, faulty=17), *SERIES)
    figure = page.locator("#series figure").first
    assert figure.locator("figcaption").inner_text() == "load of h17"
    value, band, spike, alert = (
        box(figure.locator(it)) for it in (".value", ".expected", ".flagged", ".alert")
    )
    assert (spike["x"] - value["x"]) / value["width"] == pytest.approx(2 / 3, abs=0.01)
    assert spike["x"] == pytest.approx(alert["x"], abs=5)
    assert spike["y"] == pytest.approx(value["y"], abs=5) and band["width"] > value["width"] / 2
    assert page.locator("#series figure").count() == series.DRAWN
    assert "load of h17" in page.inner_text("#close-ups")


def test_a_storm_and_a_silence_are_shown_with_their_series(report, tmp_path):
    rows = [row for row in hosts(20, 500) if row["host"] != "h19" or row["at"] < START + 60 * 400]
    for row in rows:
        row["load"] += 500 * (row["at"] == START + 60 * 300)
    page = report(rows, *SERIES)
    assert re.search(r"20 keys.*failed together", page.inner_text("#alerts"))
    assert re.search(r"h19.*silent", page.inner_text("#alerts"))
    assert "load of h19" in page.inner_text("#series")
    summary = stream_ad("replay", tmp_path / "input.jsonl", *SERIES).out
    assert "2 incidents" in summary and "Also affected: h1, h2, h3 and 16 more" in summary
    assert "p=" not in next(line for line in summary.splitlines() if "[h19]" in line)


def test_windows_are_counted_drawn_and_labelled_by_their_events(report):
    dice = random.Random(0)
    times = [START + dice.uniform(0, 400 * 60) for _ in range(8000)]
    rows = [{"at": at, "bot": 0} for at in times] + [{"at": START + 300 * 60 + 30, "bot": 1}] * 200
    flags = ("--kind", "metrics", "--time", "at", "--set", "window=1m", "--label", "bot")
    page = report(sorted(rows, key=lambda row: row["at"]), *flags)
    assert page.inner_text("header dl div").split() == ["windows", "399"]
    assert page.inner_text("#series figcaption").startswith("count")
    assert re.search(r"AUROC 1.0000.*\(1 of \d+ scored windows", page.inner_text("#labels"))


def log_file(tmp_path, message):
    lines = [*logs.ordinary(3000), logs.line(3000, message, "ERROR"), *logs.ordinary(50, start=3001)]
    (tmp_path / "shop.log").write_bytes(b"\n".join(lines))
    return tmp_path / "shop.log"


def test_a_new_log_message_has_its_words_highlighted_and_its_template_listed(report, tmp_path):
    page = report(log_file(tmp_path, "Ledger corrupted for item 77"))
    assert page.locator("#oddest tbody tr").first.locator("mark").all_inner_texts() == ["Ledger", "corrupted"]
    assert "Ledger" in page.locator("#alerts mark").all_inner_texts()
    assert "ERROR\tLedger corrupted for item <*>" in page.inner_text("#templates")
    assert "Served request" not in page.inner_text("#templates")


def test_the_oddest_picture_leads_the_gallery_with_its_flaw_boxed(report, write, tmp_path):
    files = [*pictures.sound_plates(140), pictures.stained().file()]
    encoder = f"detectors.embedding.encoder={pictures.tiny_encoder(tmp_path / 'encoder')}"
    folder = pictures.write_folder(tmp_path / "plates", files)
    flags = ("--detector", "embedding", "--set", encoder, "--set", "alerts.false_alarms=0.004")
    page = report(folder, *flags)
    first = page.locator("#oddest figure").first
    assert "0140.jpg" in first.inner_text()
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {64}
    assert 0 < box(first.locator(".blamed"))["width"] < box(first.locator("img"))["width"] / 2
    assert box(first.locator(".heat")) == pytest.approx(box(first.locator("img")), abs=1)
    shown = Image.open(io.BytesIO(first.locator("img").screenshot())).convert("RGB").resize((64, 64))
    left, top, right, bottom = pictures.stained().flaw
    red, green, _ = shown.getpixel(((left + right) // 2, (top + bottom) // 2))
    assert red > 3 * green  # the bare stain is brown
    assert not re.search(r"<img|0140\.jpg", write(folder, *flags, "--set", "redact=file").read_text())


def test_markup_in_keys_fields_and_texts_stays_text(report, tmp_path):
    rows = [{"shop": MARKUP + "\u202e\0", MARKUP: row["amount"], "s": row["seconds"]} for row in payments()]
    for source, flags in (
        (rows, ("--kind", "records", "--key", "shop")),
        (rows, ("--kind", "metrics", "--key", "shop")),
        (log_file(tmp_path, f"Refused {MARKUP} \u202e"), ()),
    ):
        page = report(source, *flags)
        assert page.locator("script, img").count() == 0
        assert MARKUP in page.inner_text("#alerts")
        assert r"\u202e" in page.inner_text("#alerts")


def test_marks_have_tooltips_and_field_names_in_a_chart_stay_text(report):
    name = "<b>$x^2$ {{ 7*7 }}</b>"
    page = report([{name: row["amount"], "s": row["seconds"]} for row in payments()], "--kind", "records")
    assert f"led by {name}" in page.locator("#projection text").all_text_contents()
    assert f"{name} is 1,000,000,000" in page.locator("#projection .point title").last.text_content()
    assert page.locator("#scores a.alert title").first.text_content().startswith("1: ")


@pytest.mark.parametrize("kind", ["records", "metrics", "logs", "text"])
def test_nothing_of_a_redacted_field_is_in_the_file(write, kind):
    dice = random.Random(0)
    rows = [
        {"at": START + at, "user": "ann-secret", "pay": 7654321 + dice.gauss(0, 9), "n": dice.random()}
        | {"message": f"ERROR classified {dice.choice(('plan', 'memo'))} was read"}
        for at in range(2000)
    ]
    rows[1900] |= {"pay": 9876543210, "message": "ERROR classified blueprint leaked abroad"}
    flags = ["--kind", kind, "--key", "user", "--time", "at", *["--detector", "ngram"] * (kind == "text")]
    secrets = partial(re.findall, r"ann-secret|9,876,543|7,654,|7\.65\d*M|blueprint|classified")
    assert len(set(secrets(write(rows, *flags).read_text()))) > 1
    assert secrets(write(rows, *flags, "--set", "redact=[user, pay, message]").read_text()) == []


def test_a_report_quotes_nothing_while_a_path_in_redact_has_matched_nothing(write, tmp_path):
    rows = [{"message": f"INFO classified plan {'abc'[at % 3]} was read"} for at in range(600)]
    rows[500] = {"message": "ERROR refund to ann@example.org bounced"}
    source, labels = write_lines(tmp_path / "history.jsonl", rows), tmp_path / "labels.csv"
    labels.write_text("id,label\nreplay/0/500,false\n")
    train = partial(stream_ad, "train", source, "--kind", "logs", "--feedback", labels, "--out")
    plain, misspelt = train(tmp_path / "plain"), train(tmp_path / "misspelt", "--set", "redact=mesage")
    assert "refund to" in plain.out and "ann@" not in plain.out and misspelt.status == 0
    assert "classified" in write(rows, "--model", tmp_path / "plain").read_text()
    assert "classified" not in write(rows, "--model", tmp_path / "misspelt").read_text()


def test_a_bad_clock_does_not_squeeze_the_charts(report):
    rows = payments()
    rows[700]["at"] = 4_000_000_000
    page = report(rows, "--time", "at", "--kind", "records")
    assert "2026-03-01 00:00:00 to 2026-03-02 00:59:00" in page.inner_text("header")


def test_an_open_alert_has_its_figures_so_far(report, monkeypatch):
    monkeypatch.setattr(job, "BATCH_SIZE", 499)
    rows = payments(fault_at=None)
    for row in rows[-8:]:
        row["amount"] = 1e9
    cells = report(rows, "--kind", "records").locator("#alerts tbody tr").last.locator("td").all_inner_texts()
    assert (cells[-3], cells[-1]) == ("8", "still open")


AWKWARD = {
    "constant": lambda at: {"x": 0, "y": 5},
    "extreme": lambda at: {
        "x": {250: 1.7e308, 260: -1.7e308, 270: math.inf}.get(at, at % 7),
        "y": at % 5 * 1e-310,
    },
    "one time": lambda at: {"at": START, "x": at * 7 % 11},
    "all of time": lambda at: {
        "at": f"{1 + 33 * at:04}-01-01T00:00:00Z",
        "x": at * 7 % 11,
        "y": 1e15 + at % 2,
    },
    "gaps": lambda at: {
        "at": None if at % 3 else START + at,
        "x": [None, "n/a", at * 7 % 11, "x", [1]][at % 5],
    },
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["records", "metrics"])
@pytest.mark.parametrize("shape", AWKWARD)
def test_awkward_values_and_times_give_valid_charts(write, kind, shape):
    rows = [{"at": START + at, "z": at * 5 % 13} | AWKWARD[shape](at) for at in range(300)]
    page = write(rows, "--kind", kind, "--time", "at", "--set", "alerts.top_percent=2").read_text()
    assert re.findall(r' (?:d|c?x|c?y|width)="[^"]*(?:nan|inf)', page) == []
    assert 'id="scores"' in page or (kind, shape) == ("metrics", "one time")  # a series needs time to pass


def test_an_input_that_ends_while_warming_up_says_so(report):
    assert "still warming up" in report(payments(20), "--kind", "records").inner_text("main")


def test_a_longer_input_gives_no_larger_report(write):
    short, long = (
        write(payments(count), "--kind", "records", "--set", "alerts.top_percent=1").stat().st_size
        for count in (5900, 23_600)
    )
    assert long < 1.6 * short < 400_000


def test_downsampling_keeps_extremes_in_few_points_however_it_is_fed():
    places, values = np.arange(100_000) * 7, np.random.default_rng(0).normal(size=(100_000, 1))
    whole, pieces = MaxDownsampler(1), MaxDownsampler(1)
    whole.add(places, values)
    for piece in np.array_split(np.arange(100_000), 13):
        pieces.add(places[piece], values[piece])
    assert 500 <= len(whole.places) <= 1000
    assert whole.highest.max() == values.max()
    assert np.array_equal(whole.highest, pieces.highest)


def test_the_highest_of_each_group_are_kept():
    scores, highest = np.array([1, 5, np.nan, 4, 6, 3, 4]), TopK(3)
    for first in (0, 4):
        highest.offer(
            scores[first:][:4], partial(int.__add__, first), lambda at, first=first: "abcdbef"[first + at]
        )
    assert highest.items() == [4, 3, 6]
