"""The HTML report: what is saved, and the page in headless Chromium."""

import json
import shutil

import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.programs.add import add
from npusim.report.html import render_page, save_run
from npusim.runtime.graph import Graph, Softmax, compile_graph
from support import ROOT, barrier, command, local, run, run_target

OVERRUN = ROOT / "tests/cases/faults/last_core_loads_full_tile.py"
RACE = ROOT / "tests/cases/faults/refill_during_copy_out.py"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML, by default page.html. The page must log nothing and load nothing."""
    page, path, problems = browser.new_page(), tmp_path / "page.html", []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request))

    def show(html=None):
        if html:
            path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert problems == []


def test_a_finding_leads_to_its_line_instruction_and_bytes(show, tmp_path):
    run_target(OVERRUN, tmp_path, "--values", 3)
    assert command("view", tmp_path / "report.json", "--html", tmp_path / "page.html").status == 0
    page = show()
    page.click("#step-forward")
    assert "in_q.enque" in page.inner_text(".line.chosen")
    assert page.locator(".slot").all_inner_texts() == ["in_q enqueued", "out_q free"]
    assert page.locator(".flag").all_inner_texts() == ["MTE2_V id 0"]
    page.keyboard.press("ArrowRight")
    assert "for EnQue (MTE2, line 32), which follows DataCopy" in page.inner_text(".stall")
    assert page.locator(".flag").count() == 0
    page.click(".line[data-line='35']")
    assert [text.split()[:2] for text in page.locator(".values").all_inner_texts()] == [["769", "770"], ["768", "769"]]
    page.click(".finding > button")
    assert "expect: out-of-bounds" in page.inner_text(".line.chosen")
    assert "block 3" in page.inner_text("#current")
    assert page.locator("[data-name=x] .grid-row .outside").get_attribute("width") == str(3 * 18)


def test_a_race_shows_both_sides_and_the_timeline_zooms_and_picks(show, tmp_path):
    command("run", RACE, "--html", tmp_path / "page.html")
    page = show()
    assert "Duplicate (VECTOR, line 33) races with DataCopy (MTE3, line 28)" in page.inner_text(".finding")
    assert page.locator("[data-name=buf] .grid-row .race").count() == 2
    page.click("#canvas", position={"x": 640, "y": 116})
    assert "data_copy(counts_gm" in page.inner_text(".line.chosen")
    spans = []
    for button in "#zoom-launch", "#zoom-in":
        page.click(button)
        first, _, last, _ = page.inner_text("#range").split()
        spans.append(int(last) - int(first))
    assert spans[1] == pytest.approx(spans[0] / 2, rel=0.05)


def test_values_padding_and_undefined_bytes(show):
    def kernel(x):
        tile = local(0, 32, asc.float16)
        asc.data_copy_pad(tile, x, asc.DataCopyExtParams(1, 6, 0, 0), asc.DataCopyPadExtParams(x.dtype, False, 0, 0, 0))
        barrier()
        tile.set_value(0, 7.0)
        asc.muls(tile, tile, 2.0, 4)

    page = show(run(kernel, np.array([1, -2.5, 0.125], np.float16), values_of_block=0).to_html())
    assert "26 B of padding" in page.inner_text("#step")
    assert page.locator(".values").all_inner_texts() == ["1 -2.5 0.125 ? ? ? ? ?", "1 -2.5 0.125"]
    assert page.locator(".grid-row .undefined").count() == 1
    page.click(".line.runs:has-text('asc.muls')")
    assert page.locator(".values").all_inner_texts() == ["14 -5 0.25 ?", "7 -2.5 0.125 ?"]


def test_markup_stays_text_in_a_notebook(show, tmp_path):
    markup = "</script><!--<img src=x onerror=alert(1)>$data"
    script = tmp_path / "a<b>&.py"
    script.write_text(OVERRUN.read_text().replace("# expect: out-of-bounds", f"# {markup}"))
    with npusim.Device(trace=True, on_error="collect") as device:
        command("run", script)
    device.report.findings[0].message = markup
    frame = show(device.report._repr_html_()).frame_locator("iframe")
    assert markup in frame.locator(".line.chosen").inner_text()
    assert markup in frame.locator(".finding").inner_text()
    assert frame.locator("img").count() == 0


def test_a_summarised_run_says_so_and_keeps_a_late_fault(show):
    def kernel(x):
        for tile in range(1001):
            asc.data_copy(local(0, 8), x[tile * 8 :], 8)
            barrier()

    saved = save_run(run(kernel, np.zeros(8000, np.float32), trace=True), most_rows=100)
    assert len(saved["timeline"]["tasks"][0]["instructions"]["rows"]) < 300
    page = show(render_page(saved))
    assert "of 2,002 traced instructions" in page.inner_text("#notes")
    assert "step 2,001" in page.inner_text("#current")


def test_advice_streams_and_a_graph_plan(show):
    graph = Graph()
    graph.output(graph.add("shares", Softmax(), graph.input("x", [8, 64], "float32")))
    with npusim.Device(trace=True, profile=True) as device:
        plan = compile_graph(graph)
        plan.run(x=np.ones((8, 64), np.float32))
        add(*np.ones((2, 600_000), np.float32), 1)
    device.report.plans = [plan.to_dict()]
    page = show(device.report.to_html())
    assert page.locator(".tensor").count() == 2
    page.click(".advice:has-text('double-buffering') button")
    assert "alloc_tensor" in page.inner_text(".line.chosen")


def test_a_report_without_a_timeline_still_has_a_page(show, tmp_path):
    _, report = run_target(RACE, tmp_path)
    del report["timeline"]
    (tmp_path / "page.json").write_text(json.dumps(report), encoding="utf-8-sig")
    assert command("view", tmp_path / "page.json").status == 0
    page = show()
    assert "asc.duplicate" in page.inner_text(".line.chosen")
    assert "no timeline" in page.inner_text("#notes")


def test_a_saved_run_gives_the_same_page(tmp_path):
    run_target("add", tmp_path, "--html", tmp_path / "first.html", "--profile", "--values", 0, "--length", 5000)
    assert command("view", tmp_path / "report.json").status == 0
    assert (tmp_path / "report.html").read_bytes() == (tmp_path / "first.html").read_bytes()


def test_values_stop_at_their_budget(monkeypatch):
    monkeypatch.setattr("npusim.device.MOST_VALUE_BYTES", 20_000)
    with npusim.Device(values_of_block=0) as device:
        add(*np.ones((2, 5000), np.float32))
    assert "Values stop after" in save_run(device.report)["timeline"]["notes"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"schema": 1, "find', "not a whole JSON file"),
        ("[]", "no `schema` number"),
        ('{"schema": 2}', "upgrade npusim"),
        ('{"schema": 1, "findings": []}', "`launches` is missing"),
        ('{"schema": 1, "findings": [{"kind": 3}], "launches": []}', "`findings[0].kind` should be a string"),
    ],
)
def test_a_bad_report_is_refused(text, cause, tmp_path):
    (tmp_path / "report.json").write_text(text)
    outcome = command("view", tmp_path / "report.json")
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "report.html").exists()
