"""The HTML report, in real Chromium."""

import gzip

import pytest
from playwright.sync_api import expect, sync_playwright
from support import hotfuse, program

MARKUP = "</script><img src=x onerror=document.title=1><!--"


@pytest.fixture
def open_report():
    problems = []

    def opened(folder):
        report = folder / "report.html"
        report.write_text(hotfuse("hotspots", folder, "--profile", folder / "profile", "--format", "html"))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
        page.goto(report.as_uri())
        return page

    executable = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        page = browser.new_page()
        yield opened
        browser.close()
    assert problems == []


def test_the_flame_graph_zooms_and_leads_to_the_source(example, open_report):
    page = open_report(example)
    attention = page.locator("#flame button", has_text="Attention (self.attention)")
    narrow = attention.bounding_box()["width"]
    attention.click()
    assert attention.bounding_box()["width"] == page.locator("#flame").bounding_box()["width"] > narrow
    expect(page.locator("#flame button", has_text="FeedForward")).to_have_count(0)

    page.locator("#zoomed a").click()
    expect(page.locator(".line.marked")).to_contain_text("x = x + self.attention(")
    expect(page.locator(".line.marked")).to_be_in_viewport()
    page.locator("#flame button").first.click()
    assert attention.bounding_box()["width"] == narrow


def test_it_opens_with_the_account_and_what_to_do_first(example, open_report):
    page = open_report(example)
    widths = [box.bounding_box()["width"] for box in page.locator("#account-bar div").all()]
    assert abs(sum(widths) - page.locator("#account-bar").bounding_box()["width"]) < 1
    expect(page.locator("#account tr").first).to_contain_text("matrix products and attention")
    page.locator("#first a", has_text="model.py:50").click()
    expect(page.locator(".line.marked")).to_contain_text("scores")


def test_expressions_are_shaded_by_cost_and_explain_themselves(example, open_report):
    page = open_report(example)
    hot, cold = (
        page.locator(".place").get_by_text(text, exact=True) for text in ["self.qkv(x)", "x.float()"]
    )
    heat = "span => Number(span.style.getPropertyValue('--heat'))"
    assert hot.evaluate(heat) > 0.5 > cold.evaluate(heat)
    hot.click()
    expect(page.locator("#detail")).to_contain_text("aten::linear")
    expect(page.locator("#detail")).to_contain_text("float32[16, 64, 128], float32[384, 128]")
    expect(page.locator(".finding", has_text="unfused-rms-norm")).to_contain_text("F.rms_norm")


def test_text_from_source_and_profile_stays_text(example, open_report):
    model, trace = example / "model.py", example / "profile" / "trace.json.gz"
    model.write_text(model.read_text().replace("squares overflow", MARKUP))
    events = gzip.decompress(trace.read_bytes()).decode()
    events = events.replace("aten::cross_entropy_loss", f"aten::{MARKUP}").replace("Block_", f"{MARKUP}_")
    trace.write_bytes(gzip.compress(events.encode()))
    page = open_report(example)
    expect(page.locator(".line", has_text=MARKUP)).to_have_count(1)
    expect(page.locator("#flame button", has_text=MARKUP)).to_have_count(2)
    assert page.locator("img").count() == 0 and page.title().startswith("hotfuse")
