"""The HTML pages in a real browser."""

import shutil

import pytest
import scenes
from sample_reports import with_dice

from seg_lightning_metrics import Study

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
COUNT_IMAGES = "[...document.images].filter(image => image.naturalWidth > 300).length"


@pytest.fixture
def page():
    """A browser's tab. Afterwards it must have seen no error, and no request to a network."""
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    faults = []
    requests = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("console", faults.append)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert faults == []
    assert all(url.startswith(("data:", "file:")) for url in requests)


def test_a_reports_page_sorts_and_shows_names_as_text(page, tmp_path):
    items = [item | {"case_id": f"</script><i>{9 + index}"} for index, item in enumerate(scenes.cases())]
    items[0]["label"][items[0]["label"] == 2] = 0  # the tumour is in neither mask, so its Dice is undefined
    items[0]["image"][2] = -9
    report = scenes.expected(items, classes=["background", "<b>x</b>", "tumour"], worst_cases=2)
    page.goto((report.save(tmp_path) / "report.html").as_uri())

    def column_after_click(place):
        page.locator("#cases th button").nth(place).click()
        return page.locator(f"#cases td:nth-child({place + 1})").all_inner_texts()

    dice = [f"{value:.4f}" for value in sorted(report.cases["dice"].dropna())]
    assert column_after_click(2) == [*dice, "–"]
    assert column_after_click(2) == [*dice[::-1], "–"]
    assert column_after_click(0)[::2] == report.results.cases
    assert page.locator("#summary td").first.inner_text() == "<b>x</b>"
    assert page.locator("b, i").count() == 0
    assert page.evaluate(COUNT_IMAGES) == 7
    assert "as in MONAI" in page.inner_text("#methods")


def test_a_studys_page_shows_its_figures_and_names_as_text(page, tmp_path):
    classes = ["background", "<i>x</i>", "tumour"]
    reports = {f"<i>{hits}</i>": with_dice([[hits, 5], [6, hits]], classes=classes) for hits in (3, 9, 12)}
    page.goto((Study(reports).save(tmp_path) / "study.html").as_uri())
    assert page.locator("i").count() == 0
    assert page.locator("#overview tr:has(b) td").first.inner_text() == "<i>12</i>"
    assert page.locator("#pairs tbody tr").count() == 9
    assert page.evaluate(COUNT_IMAGES) == 4
