"""The HTML page in a real browser."""

import shutil

import pytest
import scenes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
def test_the_page_sorts_and_shows_names_as_text(tmp_path):
    from playwright.sync_api import sync_playwright

    items = [item | {"case_id": f"</script><i>{9 + index}"} for index, item in enumerate(scenes.cases())]
    items[0]["label"][items[0]["label"] == 2], items[0]["image"][2] = 0, -9
    report = scenes.expected(items, classes=["background", "<b>x</b>", "tumour"], worst_cases=2)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, faults, requests = browser.new_page(), [], []
        page.on("console", faults.append)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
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
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 300).length") == 7
        assert "as in MONAI" in page.inner_text("#methods")
        assert (faults, [url for url in requests if not url.startswith(("data:", "file:"))]) == ([], [])
