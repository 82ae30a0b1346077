"""report.html as a reader meets it."""

import os
import shutil

import pytest

import ascendjax as aj
from ascendjax.io.reports.facts import RunFacts
from ascendjax.io.reports.page import report_page

HOSTILE = "</script>=cmd|<img src=x onerror=alert(1)>&{{7}}"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def large_run():
    cases = [
        aj.CaseRecord(name=f"case_{i}", line=i, status="passed", figures={"max_abs_error": i / 8})
        for i in range(29_998)
    ]
    warned = aj.CaseRecord(name="warned", line=29_998, status="passed", warnings=[HOSTILE])
    failed = aj.CaseRecord(
        name=HOSTILE,
        line=29_999,
        status="failed",
        causes={"k_missing": HOSTILE},
        figures={"max_abs_error": "nan"},
        input_shapes=[[1, 3, 4], [2, 3]],
        output_shapes=[[2, 4]],
        error_map=["..##", "...."],
        error_map_axes={"down": {"c": 2}, "across": {"w": 4}},
    )
    counts = {"passed": 29_999, "failed": 1, "error": 0, "skipped": 0}
    facts = RunFacts(table=HOSTILE, rows=30_000, standard="bound", labels={HOSTILE: HOSTILE})
    return report_page([*cases, warned, failed], counts, facts)


@pytest.mark.slow
def test_a_large_run_can_be_read_sorted_filtered_and_printed(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not browser:
        pytest.skip("needs chromium on the path, or in $CHROMIUM")
    path = tmp_path / "report.html"
    path.write_bytes(large_run())

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser, args=OFFLINE).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", lambda error: events.append(error))
        page.goto(path.as_uri())

        def column(key):
            return page.locator(f"#cases td[data-key={key}]").all_text_contents()

        assert page.inner_text("h1") == "Failed: 30000 of 30000 rows judged"
        assert column("name")[:3] == [HOSTILE, "warned", "case_0"]
        assert column("shapes")[0] == "1x3x4, 2x3\n\u2192 2x4"
        assert column("remarks")[1] == f"Warning: {HOSTILE}."
        assert page.locator("svg text").all_text_contents() == [*"0123", *"01", "w (4)", "c (2)"]
        assert len(column("name")) == 200
        page.click("#more")
        assert len(column("name")) == 400

        page.click("th[data-key=max_abs_error]")
        assert column("name")[:3] == [HOSTILE, "case_29997", "case_29996"]
        page.click("th[data-key=max_abs_error]")
        assert column("max_abs_error")[:3] == ["0", "0.125", "0.250"]

        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert len(column("name")) == 1000
        assert page.locator("details[open]").count() == 1
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        assert len(column("name")) == 200

        page.fill("#words", "CASE_2999")
        assert page.inner_text("#shown") == "9 of 30000 cases"
        page.fill("#words", "")
        page.select_option("#status", "failed")
        assert column("name") == [HOSTILE]
        assert page.locator("img").count() == 0
        assert events == [path.as_uri()]
