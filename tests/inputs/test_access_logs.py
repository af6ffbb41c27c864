import math

import pytest

from stream_ad.inputs.access_logs import request_in
from tests.support.logs import read

HEADER = '10.0.0.1 - ann [01/Mar/2026:12:00:07 +0000] "GET /cart?id=7 HTTP/1.1" 502 360'


@pytest.mark.parametrize(
    ("entry", "duration"),
    [
        (HEADER, math.nan),
        (f'{HEADER} "-" "Mozilla/5.0 (X11; rv: 12.5) 7"', math.nan),
        (f'{HEADER} "-" "curl/8.5" 0.250', 0.25),
        (f'{HEADER} "-" "curl/8.5" "0.250"', 0.25),
        (f'{HEADER} "-" "curl/8.5" 250000', 250_000),
        (f'{HEADER} "-" "curl/8.5" uct=0.001 rt=0.250', 0.25),
        (f'{HEADER} "-" "curl/8.5" 412 0.250 [shop-80] [] 10.1.0.7:80 360 0.249 502', 0.25),
        (f'{HEADER} "-" "-" 17 "shop@docker" "http://10.1.0.7" 250ms', 250),
        ('INFO:     127.0.0.1:5000 - "GET /cart HTTP/1.1" 502 Bad Gateway', math.nan),
        ('2026-03-01 12:00:07 INFO 10.0.0.1 "GET /cart HTTP/1.1" status: 502 len: 3 time: 0.25', 0.25),
        ('[2026-03-01T12:00:07.120Z] "GET /cart HTTP/1.1" 502 UF,URX 0 91 250 - "-" "curl/8"', 250),
        (
            "Mar  1 12:00:07 lb haproxy[9]: 10.0.0.1:5 [01/Mar/2026:12:00:07.120] "
            'in web/a 0/0/1/249/250 502 91 - - ---- 1/1/0/0/0 0/0 "GET /cart HTTP/1.1"',
            250,
        ),
        (
            "http 2026-03-01T12:00:07.120Z app/lb/5 10.0.0.1:5 10.0.1.1:80 0.000 0.250 0.000 502 - 34 91 "
            '"GET http://a.b:80/cart HTTP/1.1" "curl/8"',
            0.25,
        ),
        ('[GIN] 2026/03/01 - 12:00:07 | 502 |  250.5ms |  10.0.0.1 | GET      "/cart"', 250.5),
        ('at=info method=GET path="/cart" connect=1ms service=0.25s status=502', 250),
        ({"request_method": "GET", "request_uri": "/cart?id=7", "status": 502, "request_time": 0.25}, 0.25),
        ({"method": "GET", "path": "/cart", "response_code": 502, "duration": 250}, 250),
        (
            {
                "msg": "handled request",
                "request": {"method": "GET", "uri": "/cart"},
                "status": 502,
                "duration": 2e-5,
            },
            2e-5,
        ),
        ({"http.request.method": "get", "url.path": "/cart", "http.response.status_code": 502}, math.nan),
        (
            {
                "httpRequest": {
                    "requestMethod": "GET",
                    "requestUrl": "https://a.b/cart",
                    "status": 502,
                    "latency": "0.25s",
                }
            },
            250,
        ),
        ({"log": '{"request": "GET /cart HTTP/2.0", "status": "502", "request_time": "-"}\n'}, math.nan),
    ],
)
def test_the_usual_formats_give_the_request(entry, duration):
    line = read(entry)
    assert line.request == ("GET", "/cart", 502, pytest.approx(duration, nan_ok=True))
    assert line.level.name == "ERROR"


@pytest.mark.parametrize(
    "entry",
    [
        '2026-03-01 12:00:07 ERROR The bank refused "GET /cart HTTP/1.1" 502 0',
        'level=error msg="the ledger is corrupt" method=GET path=/cart status=500',
        {"msg": "the ledger is corrupt", "method": "GET", "path": "/cart", "status": 500},
        {"msg": "Vault access denied", "url": "https://vault/v1/secret", "code": 403},
        {"msg": "request", "path": "/cart", "status": "failed"},
    ],
)
def test_a_message_that_only_quotes_a_request_is_none(entry):
    assert read(entry).request is None


def test_a_request_for_no_path_is_none():
    assert request_in('"OPTIONS * HTTP/1.1" 200 0') is None
