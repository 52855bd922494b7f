import gzip

import pytest
from inputs import workbook

from clicktower.errors import InputError
from clicktower.tasks.validate import check_inputs

HEADER = "item_id,title\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        # Each member of a gzip file follows on from the last, so this one unpacks to 8 GB.
        (
            lambda: (
                gzip.compress(HEADER.encode()) + gzip.compress((b"1," + b"a" * 997 + b"\n") * 8000) * 1000
            ),
            "200 times",
        ),
        (lambda: workbook(Items=[["x" * 40_000_000]]), "200 times"),
        (lambda: HEADER + "1," + "x" * 4_100_000 + "\n", "line past the limit of 4,000,000 characters"),
        (lambda: "item_id,title" + ",x" * 1000 + "\n", "1,002 columns, past the limit of 1,000"),
    ],
    ids=["gzip", "zip", "line", "columns"],
)
def test_a_file_past_a_limit_is_refused(empty, content, message):
    with pytest.raises(InputError, match=message):
        empty.read_catalog("c", content())


def test_a_row_past_a_limit_is_set_aside_and_recorded_in_short(shop):
    rows = [
        ("鞋" * 1000, "A"),
        ("鞋" * 1001, "A"),
        ("mug", "A" * 1001),
        ("mug", "A " * 10_001),
        *[("a", "B")] * 4,
    ]
    shop.write(
        "clicks/d.csv", "query,clicked_ids\n" + "".join(f"{query},{ids}\n" for query, ids in rows)
    ).run()
    assert shop.rows("rejected", "line", "reason") == [
        (3, "query too long"),
        (4, "item_id too long"),
        (5, "too many ids"),
    ]
    assert max(len(text) for (text,) in shop.rows("rejected", "text")) == 2000


def test_a_file_name_cannot_steer_the_terminal(empty):
    with pytest.raises(InputError) as error:
        check_inputs(empty.write("catalog/\x1b[2J.csv", "a\x1b[2J,b\n").root, empty.data())
    assert "\\x1b[2J.csv" in str(error.value)
    assert "\x1b" not in str(error.value)
