"""The HTML pages in a real browser."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import scenes
from sample_reports import with_dice, with_values

from seg_lightning_metrics import Study, evaluate
from seg_lightning_metrics.report.figures.drawing import picture_caption
from seg_lightning_metrics.report.html.page import page_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
COUNT_IMAGES = "[...document.images].filter(image => image.naturalWidth > 300).length"
READ_ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
CLASSES = ["background", "liver", "a_gland_with_a_very_long_name_left", "spleen"]
METRICS = "dice iou hd95 assd precision sensitivity specificity mcc kappa volume_error tp fp"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A browser's tab. Afterwards it must have seen no error, and no request to a network."""
    faults = []
    requests = []
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert faults == []
    assert all(url.startswith(("data:", "file:")) for url in requests)


@pytest.fixture(scope="module")
def report():
    """40 cases at two sites. The liver is missed in case1. The spleen is absent from case2 and spurious in case3."""
    target = np.zeros((40, 30, 70), int)
    pred = np.zeros_like(target)
    for label in (1, 2, 3):
        start = 20 * label - 15
        target[:, 5:25, start : start + 12] = label
        for case in range(40):
            pred[case, 5 + (case * label) % 7 : 25, start : start + 12 - case % 3] = label
    pred[1][pred[1] == 1] = 0
    pred[2][pred[2] == 3] = 0
    target[2:4][target[2:4] == 3] = 0
    ids = [f"case{case}" for case in range(40)]
    report = evaluate(pred, target, case_id=ids, classes=CLASSES, metrics=METRICS, spacing=(0.5, 2), worst_cases=1)
    return report.with_metadata(pd.DataFrame({"case": ids, "site": ["Oslo", "Lima"] * 20}))


@pytest.fixture
def shown(page, report, tmp_path):
    """The report's page, without the figures."""
    return opened(page, report, tmp_path)


def opened(page, report, folder):
    (folder / "report.html").write_text(page_of(report, {}, folder), "utf-8")
    page.goto((folder / "report.html").as_uri())
    return page


def table(page, name):
    """The text of the rows that are in the table now."""
    headings = page.locator(f"#{name} th").all_text_contents()
    return pd.DataFrame(page.locator(f"#{name} tbody tr").evaluate_all(READ_ROWS), columns=headings)


def sorted_by(page, name, heading):
    page.locator(f"#{name}").get_by_role("button", name=re.compile(f"^{re.escape(heading)}( [▲▼])?$")).click()
    return table(page, name)


def test_the_top_names_the_run_and_leads_to_what_went_wrong(shown, tmp_path):
    assert shown.title() == shown.inner_text("h1") == f"Segmentation report: {tmp_path.name}"
    assert "40 cases, 3 classes. Missed: 1 of 118 structures. Spurious: 1." in shown.inner_text("#scored")
    shown.get_by_role("link", name="spleen in case case3").click()
    assert table(shown, "cases").iloc[:, :3].values.tolist() == [["case3", "spleen", "spurious"]]
    assert shown.locator("#cases tr[aria-current]").count() == 1


def test_the_summary_counts_and_sorts(shown, report):
    expected = report.summary.query("metric == 'hd95' and `class` != 'mean'")
    summary = table(shown, "summary")
    counts = ["n", "missed", "spurious"]
    assert summary[counts].astype(int).values.tolist() == expected[counts].values.tolist()
    assert summary["sensitivity"][2].endswith("(n = 38)")
    ascending = expected.sort_values("mean")["class"].tolist()
    assert sorted_by(shown, "summary", "hd95 (mm)")["class"].tolist() == ascending
    assert sorted_by(shown, "summary", "hd95 (mm)")["class"].tolist() == ascending[::-1]
    assert sorted_by(shown, "summary", "class")["class"].tolist() == sorted(CLASSES[1:])
    assert shown.locator("#summary tr").last.inner_text().startswith("mean")


def test_metadata_of_numbers_sorts_by_value(page, tmp_path):
    thickness = pd.DataFrame({"case": range(6), "thickness": ["0.9", None, "-5", "0.75", "10", "-1"]})
    opened(page, with_dice([[5]] * 6).with_metadata(thickness), tmp_path)
    assert sorted_by(page, "cases", "thickness")["thickness"].tolist() == ["-5", "-1", "0.75", "0.9", "10", "–"]


def test_the_cases_sort_with_undefined_values_last(shown, report):
    assert table(shown, "cases")["status"][:2].tolist() == ["missed", "spurious"]
    errors = [f"{value:.4f}" for value in sorted(report.cases["volume_error"].dropna())]
    assert sorted_by(shown, "cases", "volume_error (mm²)")["volume_error (mm²)"].tolist() == [*errors, "–"]
    assert sorted_by(shown, "cases", "volume_error (mm²)")["volume_error (mm²)"].tolist() == [*errors[::-1], "–"]
    assert sorted_by(shown, "cases", "case")["case"][::3].tolist() == report.results.cases
    assert sorted_by(shown, "cases", "site")["site"].tolist() == ["Lima"] * 60 + ["Oslo"] * 60


def test_the_cases_filter_by_class_case_status_and_metadata(shown):
    def cases():
        return set(table(shown, "cases")["case"])

    shown.select_option("[name=class]", "spleen")
    assert table(shown, "cases")["class"].tolist() == ["spleen"] * 40
    shown.select_option("[name=site]", "Oslo")
    assert cases() == {f"case{case}" for case in range(0, 40, 2)}
    shown.fill("[name=case]", "SE2")
    assert cases() == {"case2", "case20", "case22", "case24", "case26", "case28"}
    shown.select_option("[name=status]", "absent")
    assert shown.inner_text("#count") == "1 row (case: SE2, class: spleen, status: absent, site: Oslo)."
    shown.select_option("[name=status]", "")
    shown.fill("[name=case]", "case2")
    assert cases() == {"case2"}
    shown.fill("[name=case]", "nobody")
    assert cases() == set()


def test_choosing_a_row_shows_its_picture_or_says_how_to_get_one(shown, report):
    assert len(report.results.pictures) >= 3
    for picture in report.results.pictures:
        row = shown.locator("#cases tr", has=shown.get_by_text(picture.case, exact=True), has_text=picture.class_name)
        row.click()
        assert shown.get_attribute("#picture img", "alt") == picture_caption(picture, "mm")
        assert shown.evaluate("document.querySelector('#picture img').decode().then(() => true)")
    shown.locator("#cases tbody tr").first.click()
    shown.keyboard.press("ArrowDown")
    assert "case3" in shown.inner_text("#picture")
    shown.locator("#cases tbody tr").nth(100).click()
    assert shown.locator("#picture img").count() == 0
    assert 'worst_cases="all"' in shown.inner_text("#picture")


def test_a_page_without_room_for_all_pictures_leaves_them_out_and_says_so(page, report, tmp_path, monkeypatch):
    whole = len(page_of(report, {}))
    monkeypatch.setattr("seg_lightning_metrics.report.html.page._MOST_BYTES", 1)
    assert len(page_of(report, {})) < whole - 1000 * len(report.results.pictures)
    assert "this page had no room" in opened(page, report, tmp_path).inner_text("#picture")


def test_the_buttons_copy_the_table_and_the_methods(shown, report):
    texts = {
        "Copy as LaTeX": report.to_latex(),
        "Copy as Markdown": report.to_markdown(),
        "Copy the paragraph": shown.inner_text("#methods"),
    }
    for name, text in texts.items():
        shown.get_by_role("button", name=name).click()
        assert shown.evaluate("navigator.clipboard.readText()") == text


def test_in_a_narrow_window_the_names_stay_beside_their_numbers(shown):
    shown.set_viewport_size({"width": 360, "height": 700})
    assert shown.evaluate("document.documentElement.scrollWidth") == 360
    for name, names in (("summary", 1), ("cases", 2)):
        cells = shown.locator(f"#{name} tbody tr").first.locator("td")
        cells.last.scroll_into_view_if_needed()
        boxes = [cell.bounding_box() for cell in [*cells.all()[:names], cells.last]]
        edges = [round(edge) for box in boxes for edge in (box["x"], box["x"] + box["width"])]
        assert [0, *edges, 360] == sorted([0, *edges, 360])


def test_the_printed_page_has_every_row_and_column(page, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext on the PATH")
    names = [f"hd{percentile}" for percentile in range(80, 94)]
    values = 1000 + np.random.default_rng(0).random((14, 14, 40)) * 9000
    report = with_values(dict(zip(names, values, strict=True)), ids=[f"case{case}" for case in range(14)])
    opened(page, report, tmp_path).pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "report.pdf", "-"], encoding="utf-8")
    lines = [line.split() for line in text.splitlines()]

    printed = {(*line[:2], cell) for line in lines for cell in line[2:]}
    for case, name, *own in report.cases.itertuples(index=False):
        assert {(case, name, f"{value:.2f}") for value in own} <= printed
    printed = {(line[0], cell) for line in lines for cell in line[1:]}
    assert {(name, f"{mean:.2f}") for name, mean in report.summary[["class", "mean"]].values} <= printed
    sheets = [sheet for sheet in text.split("\f") if re.search(r"^ *case\d", sheet, re.MULTILINE)]
    assert len(sheets) > 10
    assert all(re.search(r"case +class .*hd\d\d", sheet) for sheet in sheets)
    assert len(table(page, "cases")) == 500  # the screen is as it was


def test_a_page_of_1000_cases_and_117_classes_is_small_and_has_every_row(page, tmp_path):
    random = np.random.default_rng(0)
    values = {name: random.random((1000, 117)) for name in ("dice", "iou", "hd95", "nsd")}
    values["dice"][700, 116] = 0.9999
    values["hd95"][700, 116] = 150
    opened(page, with_values(values, spacing=(1, 1)), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 6e6
    assert page.inner_text("#count") == "The first 500 of 117,000 rows."
    assert "117 in case 700 (hd95 150.00 mm)" in page.inner_text("#highlights")
    sorted_by(page, "cases", "hd95 (mm)")
    assert sorted_by(page, "cases", "hd95 (mm)").iloc[0, :4].tolist() == ["700", "117", "outlier", "0.9999"]
    page.click("#more")
    assert page.locator("#cases tbody tr").count() == 2000


def test_a_saved_page_shows_its_figures_and_names_as_text(page, tmp_path):
    items = [item | {"case_id": f"</script><i>{9 + index}"} for index, item in enumerate(scenes.cases())]
    items[0]["image"][2] = -9
    report = scenes.expected(items, classes=["background", "<b>x</b>", '"><!--'], worst_cases=2)
    report = report.with_metadata(pd.DataFrame({"case": report.results.cases, "<i>site": "<b>"}))
    page.goto((report.save(tmp_path) / "report.html").as_uri())
    assert set(table(page, "cases")["case"]) == set(report.results.cases)
    assert table(page, "summary")["class"].tolist() == report.classes
    assert page.locator("b, i").count() == 0
    alts = page.locator("#figures img").evaluate_all("images => images.map(image => image.naturalWidth && image.alt)")
    assert len(set(alts)) == 6
    assert all(len(alt) > 50 for alt in alts)
    assert "as in MONAI" in page.inner_text("#methods")


def test_the_page_of_one_case_counts_its_lesions_by_size(page, tmp_path):
    target = np.zeros((1, 9, 40), int)
    for row, size in [(0, 1), (2, 3), (4, 4), (6, 30)]:
        target[0, row, :size] = 1
    pred = target.copy()
    pred[0, :3] = 0
    pred[0, 8, :7] = 1  # a false object, which has no size in the reference
    page.goto((evaluate(pred, target, metrics="instance_f1").save(tmp_path) / "report.html").as_uri())
    lesions = table(page, "lesion-sizes")
    assert lesions["size (voxels)"].tolist() == ["1 to under 2", "2 to under 5", "20 to under 50"]
    assert lesions[["lesions", "found", "missed"]].astype(int).values.tolist() == [[1, 0, 1], [2, 1, 1], [1, 1, 0]]


def test_a_studys_page_shows_its_figures_and_names_as_text(page, tmp_path):
    classes = ["background", "<i>x</i>", "tumour"]
    reports = {f"<i>{hits}</i>": with_dice([[hits, 5], [6, hits]], classes=classes) for hits in (3, 9, 12)}
    page.goto((Study(reports).save(tmp_path) / "study.html").as_uri())
    assert page.locator("i").count() == 0
    assert page.locator("#overview tr:has(b) td").first.inner_text() == "<i>12</i>"
    assert page.locator("#pairs tbody tr").count() == 9
    assert page.evaluate(COUNT_IMAGES) == 4
