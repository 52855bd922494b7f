"""The morning report."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import run_stages, write_shop

from clicktower.errors import InputError
from clicktower.tasks import STAGES
from clicktower.tasks.report import LATEST, Night, StageRun, archive, charts, write_report
from clicktower.tasks.verdict import Check, Comparison, Outcome, QueryChange, Status, Verdict
from clicktower.workspace import Workspace

MARKUP = '</td><script>document.title="ran"</script><img src="x.png">{{ 7 * 7 }} 连衣裙'
SECTIONS = ["verdict", "health", "quality", "trends", "changes", "negatives", "stages"]
METRICS = """{"test_searches": 1234, "blend": "fitted",
    "hybrid": {"ndcg@10": 0.6512}, "dense": {"ndcg@10": 0.5852}, "bm25": {"ndcg@10": 0.5921}}"""


def verdict(outcome=Outcome.PUBLISHED):
    return Verdict(
        "c" * 16,
        "a" * 16,
        "c" * 16,
        outcome,
        "The gate has spoken.",
        [Check("bad cases", Status.PASSED, MARKUP)],
        {"live": Comparison(321, {"ndcg@10": 0.6401}, {"ndcg@10": 0.6102}, 0.0299, 0.004)},
        "live",
        won=[QueryChange(MARKUP, 3, 1.0, 0.25, ["新的结果", MARKUP], ["旧的结果"])],
        lost=[QueryChange(f"sofa {n}", 1, 0.0, 0.5, [], ["x" * 10_000]) for n in range(5)],
    )


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    """Ten shoppers pass over a kettle to click a dress, and a label says that the mug is wrong too."""
    pages = [
        (f"s{search}", f"u{search}", "连衣裙", item, position, item == "dress")
        for search in range(10)
        for position, item in enumerate(("kettle", "dress"), 1)
    ]
    shop = write_shop(
        tmp_path_factory.mktemp("shop"),
        [("dress", "红色连衣裙"), ("kettle", MARKUP), ("mug", "a mug"), ("blank", "")],
        pages,
        [("连衣裙", "mug", 0)],
        header="search_id,user_id,query,item_id,position,clicked",
    )
    run_stages(shop, last="mine")
    shop.metrics.write_text(METRICS)
    return shop


@pytest.fixture
def shop(mined, tmp_path):
    copy = Workspace(shutil.copytree(mined.root, tmp_path / "shop"))
    verdict().save(copy.verdict)
    return copy


def night(status=0, failed=None, outcome="done", hours=-1.0, **more):
    """By default it began before the shop's outputs were written."""
    reached = STAGES[: STAGES.index(failed) + 1] if failed else STAGES
    stages = tuple(StageRun(name, "failed" if name == failed else outcome, 7.5) for name in reached)
    return Night(datetime.now(UTC) + timedelta(hours=hours), status, stages=stages, **more)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sections, self.tags, self.words = {}, [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "section":
            self.words = self.sections[dict(attributes)["id"]] = []

    def handle_data(self, data):
        self.words += data.split()

    def __getitem__(self, section):
        return " ".join(self.sections[section])


def test_a_published_night_shows_the_verdict_first_and_then_the_rest(shop):
    path = write_report(shop, night())
    page = Page(path)
    assert path.read_bytes() == (shop.reports / LATEST).read_bytes()
    assert list(page.sections) == SECTIONS
    assert "Published The gate has spoken." in page["verdict"]
    assert "catalog 4 3 1 missing title" in page["health"]
    assert "BM25 0.5921" in page["quality"]
    assert "The live release 321 0.6102 0.6401 +0.0299 ± 0.0040" in page["quality"]
    assert f"0.25 → 1.00 3 searches 新的结果 {MARKUP} 旧的结果" in page["changes"]
    assert "2 more that lost" in page["changes"] and "sofa 4 0.50 → 0.00" in page["changes"]
    assert "1 from skips, and 1 from labels" in page["negatives"]
    assert f"连衣裙 红色连衣裙 {MARKUP} kettle a mug mug , by a label" in page["negatives"]
    assert not {"script", "img"} & set(page.tags)


@pytest.mark.parametrize("outcome", Outcome)
def test_each_outcome_has_a_headline(shop, outcome):
    verdict(outcome).save(shop.verdict)
    status = 3 if outcome in (Outcome.REFUSED, Outcome.PINNED) else 0
    path = write_report(shop, night(status, "publish" if status else None, refresh="Refreshed the catalog."))
    assert "The gate has spoken. Refreshed the catalog." in Page(path)["verdict"]


@pytest.mark.parametrize("failed", ["fingerprint", "validate", "train", "evaluate", "publish"])
def test_a_failed_night_shows_nothing_that_an_earlier_one_left(shop, failed):
    page = Page(write_report(shop, night(1, failed, hours=1, message="The disk \udcff is full.")))
    assert f"Failed in {failed} The disk ? is full." in page["verdict"]
    assert "spoken" not in page["verdict"]
    for section, stage in [("health", "validate"), ("negatives", "mine"), ("quality", "evaluate")]:
        assert ("Not measured in this run" in page[section]) == (STAGES.index(stage) >= STAGES.index(failed))
    assert "Not measured in this run" in page["changes"]


def test_a_night_of_bad_data_shows_what_was_wrong(shop):
    with pytest.raises(InputError):
        run_stages(shop, last="validate", validate={"min_items": 50})
    page = Page(write_report(shop, night(2, "validate")))
    assert "failed catalog: 3 items, expected at least 50 ( validate.min_items )" in page["health"]


def test_an_up_to_date_night_says_whose_figures_it_shows_and_adds_none_to_the_trends(shop):
    write_report(shop, night(hours=-48))
    page = Page(write_report(shop, night(outcome="skipped")))
    for section in ("health", "quality", "changes", "negatives"):
        assert "From an earlier run" in page[section]
    assert "The last 2 runs" in page["trends"]
    assert page["trends"].count("hybrid: 0.6512") == 1


@pytest.mark.parametrize("content", [None, b"", b'{"tables": 3}', b"\x93NUMPY\x01"])
def test_missing_or_damaged_outputs_leave_gaps(shop, content):
    write_report(shop, night(hours=-48))
    shop.releases.mkdir()
    (shop.releases / "live.json").touch()
    for path in [path for path in shop.root.rglob("*") if path.is_file()]:
        path.unlink() if content is None else path.write_bytes(content)
    page = Page(write_report(shop, night()))
    assert all("cannot be read" in page[section] for section in ("health", "quality", "changes", "negatives"))


def test_a_run_that_never_began_has_a_report(tmp_path):
    page = Page(write_report(Workspace(tmp_path), Night(datetime(2026, 3, 1, 2), 2, "Unknown setting.")))
    assert "Sunday 2026-03-01, 02:00" in page["verdict"]
    assert "Failed Unknown setting." in page["verdict"]


def test_only_the_newest_reports_are_kept_and_nothing_else_is_removed(shop, monkeypatch):
    monkeypatch.setattr(archive, "KEPT", 3)
    shop.reports.mkdir()
    (shop.reports / "2020-notes.html").write_text("mine")
    paths = [write_report(shop, night(hours=-hours)) for hours in (5, 4, 3, 2)]
    assert sorted(shop.reports.glob("*Z.html")) == paths[1:]
    assert len(list(shop.reports.glob("*.json"))) == 3
    assert "The last 3 runs" in Page(paths[-1])["trends"]
    assert (shop.reports / "2020-notes.html").read_text() == "mine"


def test_an_earlier_report_does_not_stay_the_latest_when_tonights_cannot_be_written(shop, monkeypatch):
    earlier = write_report(shop, night(hours=-48))

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        write_report(shop, night())
    assert list(shop.reports.glob("*.html")) == [earlier]


FIGURES = (
    st.none() | st.just(float("nan")) | st.integers(0, 10**9) | st.integers(0, 10**4).map(lambda n: n / 1e4)
)


@given(st.lists(FIGURES, min_size=1, max_size=8), st.booleans())
def test_a_chart_draws_each_figure_inside_its_frame(figures, from_zero):
    drawn = charts.chart(["day"] * len(figures), {"line": figures}, 400, from_zero)
    marks = [mark for run in drawn.series["line"] for mark in run] if drawn else []
    assert [mark.place for mark in marks] == np.flatnonzero(np.isfinite(np.array(figures, float))).tolist()
    assert all(charts.LEFT < mark.x < 400 and charts.TOP <= mark.y <= charts.BOTTOM for mark in marks)


def test_reporting_loads_no_heavy_library():
    script = """if True:
        import sys, clicktower.tasks.report
        assert not {"torch", "matplotlib", "faiss", "prefect", "great_expectations"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_it_loads_nothing_and_shop_text_stays_text(shop):
    from playwright.sync_api import sync_playwright

    write_report(shop, night(hours=-48))
    address, requests, complaints = write_report(shop, night(message=MARKUP)).as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.title().startswith("Published")
        assert page.locator("#negatives li bdi").nth(1).inner_text() == MARKUP
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert (requests, complaints) == ([address], [])
