from datetime import datetime

import pytest
from inputs import clicks_at


def test_timestamp_spellings_give_the_right_instant(shop):
    same_minute = [
        "2026-01-02 08:05:00",
        "2026/1/2 8:05",
        "2026.01.02 08:05",
        "2026年1月2日 8时05分",
        "2026/1/2 上午8:05:00",
        "２０２６／１／２ ８：０５",
        "202601020805",
        "20260102080500",
        "20260102 08:05",
        "20260102T000500Z",
        "2 Jan 2026 8:05 AM",
        "January 2, 2026, 08:05",
        "02-Jan-26 08:05",
        "Fri, 02 Jan 2026 00:05:00 GMT",
        "02/Jan/2026:08:05:00 +0800",
        "2026-01-02T00:05:00Z",
        "2026-01-02T05:35:00.000+05:30",
        "2026-01-01 7:05 pm -05",
        "2026-01-02 09:05 Asia/Tokyo",
        "1767312300",
        "1767312300.0",
        "1767312300000",
        "1767312300000000000",
        "46024.3368055556",
    ]
    midnight = ["2026-01-02", "2026年1月2日", "20260102", "2026-01-02 12:00 AM"]
    invalid = [
        "yesterday",
        "2026-02-30",
        "0",
        "1970-01-01 00:00:00",
        "2026-01-02 08:05 CST",
        "2026-1-2 25:00",
    ]
    invalid += ["2026-01-02 08:05 No/Where", "infinity", "1.76731E+12"]
    shop.write("clicks/day.csv", clicks_at(*same_minute, *midnight, *invalid, ""))
    shop.run({"max_invalid": 0.5}, timezone="Asia/Shanghai")
    assert shop.rows("rejected", "reason") == [("invalid timestamp",)] * len(invalid) + [
        ("missing timestamp",)
    ]
    assert [time for _, time in sorted(shop.rows("clicks", "query", "timestamp"))] == [
        *[datetime(2026, 1, 2, 0, 5)] * len(same_minute),
        *[datetime(2026, 1, 1, 16)] * len(midnight),
    ]


@pytest.mark.parametrize(
    ("dates", "order", "first"),
    [
        (["01/02/26", "25/02/26", "31/02/26"], None, (2026, 2, 1)),
        (["1/2/2026", "1/13/2026"], None, (2026, 1, 2)),
        (["26/01/02", "26/01/03", "26/01/20"], None, (2026, 1, 2)),
        (["01/02/26"], "mdy", (2026, 1, 2)),
    ],
)
def test_date_order_comes_from_the_column_or_the_setting(shop, dates, order, first):
    shop.write("clicks/day.csv", clicks_at(*dates)).run(date_order=order)
    assert shop.rows("clicks", "timestamp")[0] == (datetime(*first),)


@pytest.mark.parametrize("dates", [["01/02/26"], ["01/02/26", "12/03/26"], ["13/01/2026", "01/13/2026"]])
def test_unsettled_date_order_names_the_column_and_the_setting(shop, dates):
    message = shop.write("clicks/day.csv", clicks_at(*dates)).fails()
    for part in ("column timestamp", f"'{dates[0]}' (clicks/day.csv line 2)", "data.date_order"):
        assert part in message
