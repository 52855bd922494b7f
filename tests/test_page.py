"""The search page, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from servers import serving
from shops import MARKUP, ids

from clicktower import Searcher

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page = browser.new_page(locale="en-GB")
    page.urls, errors = [], []
    page.on("request", lambda request: page.urls.append(request.url))
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert not errors


def test_a_search_is_compared_explained_and_labelled(page, server):
    searcher = Searcher.open(server.root)
    page.goto(str(server.base_url))
    expect(page.locator("#users option")).to_have_count(6)
    page.get_by_label("User").fill("u1")
    page.get_by_label("Filters").fill("colour=red；in_stock=yes")
    page.get_by_label("Query").fill("lamp")
    for mode in ("bm25", "dense", "hybrid"):
        results = searcher.search("lamp", mode=mode, user="u1", filters={"colour": "red", "in_stock": True})
        expect(page.locator(f"#{mode} .id")).to_have_text(ids(results))

    row = page.locator("#hybrid [data-item=lamp0]")
    row.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#why h2")).to_have_text(f"Rank {ids(results).index('lamp0') + 1} in the blend")
    expect(page.locator("#why .item")).to_have_text(MARKUP)
    assert (page.locator("img, b").count(), page.title()) == (0, "clicktower")

    for verdict, pressed in (("bad", "true"), ("withdraw", "false")):
        row.get_by_role("button", name="Bad").click()
        expect(page.locator("#bm25 [data-item=lamp0] .bad")).to_have_attribute("aria-pressed", pressed)
        [file] = server.root.glob("corrections/*")
        label = json.loads(file.read_text().splitlines()[-1])
        assert (label["query"], label["item_id"], label["label"]) == ("lamp", "lamp0", verdict)

    page.get_by_role("button", name="中文").click()
    expect(page.locator("#why h2")).to_contain_text("融合排序第")
    assert all(url.startswith((str(server.base_url), "data:")) for url in page.urls)


def test_pinyin_in_an_input_method_is_not_searched(page, server):
    page.goto(str(server.base_url))
    expect(page.locator("#about")).to_contain_text("622 items")
    page.locator("#q").focus()
    keyboard = page.context.new_cdp_session(page)
    keyboard.send("Input.imeSetComposition", {"text": "taideng", "selectionStart": 7, "selectionEnd": 7})
    page.evaluate("document.getElementById('search').requestSubmit()")
    page.wait_for_timeout(500)
    keyboard.send("Input.insertText", {"text": "台灯"})
    expect(page.locator("#hybrid .title").first).to_contain_text("台灯")
    assert not any("taideng" in url for url in page.urls)


def test_a_page_of_another_origin_cannot_label(page, server):
    # localhost and 127.0.0.1 are two origins.
    page.goto(f"http://localhost:{server.base_url.port}/health")
    label = json.dumps({"q": "forged", "item_id": "mug1", "verdict": "bad"})
    with page.expect_response("**/label") as sent:
        page.evaluate(
            "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob([body])})",
            [f"{server.base_url}label", label],
        )
    assert sent.value.status == 403


def test_the_page_asks_for_the_token(page, mug_shop, tmp_path):
    shutil.copytree(mug_shop.releases, tmp_path / "releases")
    with serving(tmp_path, token="0123456789abcdef") as client:
        page.goto(f"{client.base_url}#q=mug")
        page.locator("#token").fill("0123456789abcdef")
        page.keyboard.press("Enter")
        expect(page.locator("#hybrid .title")).to_have_count(10)
        expect(page.locator(".verdicts")).to_have_count(0)
