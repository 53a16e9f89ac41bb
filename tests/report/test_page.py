import re
from dataclasses import replace
from itertools import combinations_with_replacement
from pathlib import Path

import pytest
from playwright.sync_api import expect

from optest import dtypes
from optest.report import payload
from optest.report.coverage import STATES, measure
from optest.report.marks import MARKS
from optest.report.tables import tables
from optest.results.file import Broken
from optest.results.records import ROUTES, STATUSES

PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}
SCRIPT = "import numpy as np\n\nprint('<b>', np.ones(2))\n"
CELLS = "#matrix td button"
WHOLE = "nodes => nodes.every(node => node.scrollWidth <= node.clientWidth)"


@pytest.fixture
def run(record, run_of):
    failure = {
        "message": "the gradient of x is wrong",
        "symptom": "nonfinite",
        "worst": {"name": "x", "index": [1, 2], "expected": 2**63 - 1, "actual": "nan", "allowed": 1e-9},
        "error_map": {
            "shape": [12, 40],
            "block": [1, 2],
            "cells": ["0" * 16 + "9" * 4] * 12,
            "region": "[0:12, 32:40]",
        },
        "program": "%0 = multiply(x, y)",
        "command": "optest run 'test_pow.py::TestPow' --probe zeros",
        "script": SCRIPT,
    }
    override = {"source": "TestDot", "reason": "sums in half precision", "values": {"rtol": 0.5}}
    strength = {"planted": 4, "seen": 3, "survivors": ["the sign"]}
    records = [
        record(
            used=0.125, resolution=2e-10, judged=6, excused={"kink": 2}, program="%0 = dot(x, y)", strength=strength
        ),
        record(dtype="float32", overrides=[override]),
        record("skipped", dtype="float32", probe="ties", message="no order is defined"),
        record("unsupported", dtype="float32", order=0, message="not implemented for Float"),
        record(backend="torch", order=2, case="cases.TestBatched"),
        record(op="pow", route="composite", order=0),
        record(op="pow", route="composite", used=0.053),
        record("failed", op="pow", route="composite", probe="zeros", **failure),
        record("known", op="pow", dynamic=True, fault="pow-1", used=float("inf")),
    ]
    fault = {"id": "pow-1", "reason": "the exponent is rounded", "input": "x = 1.5", "right": "6.096443691339905"}
    return run_of(
        records,
        decomposable={"numpy": ["dot", "softmax"]},
        faults={"pow-1": fault, "unmet": {"id": "unmet"}},
        deselected=[record(op="left_out", backend="jax")],
        seed=1234,
    )


def labels(page):
    return page.eval_on_selector_all(CELLS, "cells => cells.map(cell => cell.ariaLabel)")


def test_the_page_agrees_with_the_exit_status(show, record, run_of):
    run = run_of([record()], decomposable={"numpy": ["exp"]})
    page = show(run)
    expect(page.locator("#outcome.passed")).to_have_text("OK. 1 check: 1 passed.")
    expect(page.locator("main")).not_to_contain_text("gap")
    expect(show(run, fail_under=60).locator("#outcome.failed")).to_contain_text(
        re.compile("FAILED.*required 60%", re.S)
    )
    expect(show(run_of([])).locator("#outcome.failed")).to_contain_text("Nothing was judged")


def test_the_figures_add_up_and_the_allowances_are_listed(show, run):
    run.broken.append(Broken("cases.TestTypo", "unknown dtype"))
    page = show(run, show_gaps=True)
    expect(page.locator("#outcome")).to_contain_text("7 checks: 1 failed, 1 known, 4 passed, 1 not judged")
    expect(page.locator("#shown")).to_have_text("7 checks")
    rows = "rows => rows.map(row => Array.from(row.cells, cell => cell.textContent))"
    assert page.eval_on_selector_all(".figures tbody tr", rows) == [
        ["jax", "not loaded", "0", "0", "1", "1", "0%", "1", "not known", "0%"],
        ["numpy", "1.10 (cpu)", "3", "6", "0", "6", "50.0%", "2", "1", "33.3%"],
        ["torch", "not loaded", "1", "1", "0", "1", "100%", "1", "not known", "100%"],
        ["broken cases and deselected tests", "", "", "", "", "1", "", "", "", ""],
        ["total", "", "4", "7", "1", "9", "44.4%", "3", "1", "33.3%"],
    ]
    for section, text in {
        "#faults h2": "1 met in this run",
        "#overrides": "sums in half precision.*rtol = 0.5",
        "#probes-off": r"ties\s+no order is defined",
        "#strength": r"75.0% \(3 of 4\)\s+survived: the sign",
        "#unjudged": "not implemented for Float",
        "#legend": MARKS["passed_in_part"].meaning,
        "footer": "optest 0.1.0 Python 3.12.1 seed 1234",
    }.items():
        expect(page.locator(section)).to_contain_text(re.compile(text))
    page.get_by_text("the exponent is rounded").click()
    expect(page.get_by_text("6.096443691339905")).to_be_visible()
    page.get_by_role("searchbox").fill("typo")
    page.locator("#other-hits").get_by_role("link", name="cases.TestTypo").click()
    expect(page.locator("#broken")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("softm")
    expect(page.locator("#other-hits")).to_have_text("No case on numpy: softmax")


def test_a_failure_opens_to_its_picture_and_its_script_even_on_a_phone(show, run):
    page = show(run)
    page.set_viewport_size(PHONE)
    expect(page.locator(".failure")).to_be_in_viewport(ratio=1)
    assert page.eval_on_selector_all("html, .card", WHOLE)
    page.click(".failure")
    panel = page.get_by_role("dialog")
    expect(panel.locator(".check > summary .usage")).to_have_text("NaN")
    expect(panel.get_by_role("img", name="wrong: [0:12, 32:40]")).to_be_in_viewport(ratio=1)
    expect(panel.locator(".across span")).to_have_text(["0", "8", "16", "24", "32", "40"])
    tick, block = (panel.locator(each).first.bounding_box() for each in (".across :text('32')", ".blocks .wrong"))
    assert tick["x"] == pytest.approx(block["x"], abs=2)
    for part in ("the gradient of x is wrong", "9223372036854775807", "%0 = multiply(x, y)", "reproduce/numpy_pow_"):
        expect(panel).to_contain_text(part, use_inner_text=True)

    page.keyboard.press("PageDown")
    page.wait_for_function("document.querySelector('dialog').scrollTop > 100")
    assert page.evaluate("scrollY") == 0
    with page.expect_download() as download:
        panel.get_by_role("link", name="Download the script").click()
    assert Path(download.value.path()).read_text() == SCRIPT
    expect(panel).to_contain_text(f"reproduce/{download.value.suggested_filename}")
    panel.get_by_label("Copy the command").click()
    expect(panel.get_by_label("Copy the command")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "optest run 'test_pow.py::TestPow' --probe zeros"


def test_a_map_of_the_first_release_gets_its_indices_too(show, record, run_of):
    page = show(run_of([record("failed", error_map={"shape": [2, 2, 40], "cells": ["0" * 26 + "1" * 6] * 4})]))
    page.click(".failure")
    expect(page.locator(".across span").last).to_have_text("40")
    expect(page.locator(".across")).to_contain_text("32")
    expect(page.locator(".down span").last).to_have_text("1,0")
    expect(page.locator(".map")).to_contain_text("axes 0 to 1, flattened together")


def test_a_pass_opens_to_how_sharp_it_was_and_a_marked_one_to_its_reason(show, run):
    page = show(run)
    for label, first, parts in (
        (
            "dot, numpy, kernel, float64",
            ".check",
            ("12.5% of tolerance", "error of 2.0e-10", "2 excused (kink)", "saw 3 of 4", "%0 = dot(x, y)"),
        ),
        (
            "dot, numpy, kernel, float32",
            ".reasons",
            ("float32 kernel forward was not judged", "not implemented for Float"),
        ),
        ("pow, numpy, dynamic", ".known-fault", ("the exponent is rounded",)),
        ("pow, numpy, dynamic", "div + div > .check", ("far over",)),
    ):
        page.get_by_label(label).click()
        for part in parts:
            expect(page.locator(f"#detail-place + {first}, #detail-place + div > {first}")).to_contain_text(
                part, use_inner_text=True
            )
        page.get_by_role("button", name="Close").click()


def test_every_view_has_an_address_and_back_returns_to_the_one_before(show, run):
    page = show(run)
    rows, panel = page.locator("#matrix tbody .op"), page.get_by_role("dialog")
    page.get_by_role("searchbox").press_sequentially("pow")
    page.get_by_role("link", name="Coverage").click()
    expect(page.locator("#coverage")).to_be_in_viewport()
    for opener in (".failure", CELLS):
        page.locator(opener).first.click()
        address = page.url
        page.keyboard.press("Escape")
        expect(page).not_to_have_url(address)
        page.go_back()
        page.reload()
        expect(panel.locator(".message")).to_have_text("the gradient of x is wrong")
        page.go_back()
        expect(panel).to_be_hidden()
        expect(rows).to_have_text(["pow"])
    page.go_back()
    page.go_back()
    expect(rows).to_have_text(["pow", "dot", "dot"])
    page.goto(f"{page.url}#open.failure=9&open.constructor=x&view=none&section=nowhere")
    expect(rows).to_have_count(3)
    expect(panel).to_be_hidden()


def test_search_and_filters(show, run):
    page = show(run)
    assert len(labels(page)) == 5
    for name, choice, expected in (
        ("backend", "torch", ["dot, torch, higher order, float64: passed, 1 of 1 check passed"]),
        ("dtype", "float32", ["dot, numpy, kernel, float32: passed in part, 1 of 2 checks passed"]),
        ("route", "composite", ["pow, numpy, composite, float64: failed, 1 of 2 checks passed"]),
        ("order", "order 2", ["dot, torch, higher order, float64: passed, 1 of 1 check passed"]),
        ("dynamic", "dynamic", ["pow, numpy, dynamic, float64: known, 0 of 1 check passed"]),
        ("state", "deselected", ["left_out, jax, kernel, float64: deselected, 0 of 1 check passed"]),
    ):
        page.select_option(f"[name={name}]", choice)
        assert labels(page) == expected
        page.select_option(f"[name={name}]", "")

    page.get_by_role("button", name="1 failed").click()
    expect(page.locator("#matrix tbody .op")).to_have_text(["pow"])
    page.select_option("[name=state]", "passed")
    expect(page.get_by_label("pow, numpy, composite, float64: failed")).to_be_visible()
    page.get_by_role("searchbox").fill("BATCHED dot")
    expect(page.locator("#matrix tbody .backend")).to_have_text(["torch"])
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Show deselected").check()
    expect(page.locator("#shown")).to_have_text("7 checks, and 1 deselected")

    groups = page.locator("#matrix [scope=colgroup]")
    page.select_option("[name=view]", "order")
    expect(groups).to_have_text(["kernel", "composite", "dynamic kernel"])
    page.select_option("[name=view]", "backend")
    expect(groups).to_have_text(["jax", "numpy", "torch"])
    page.get_by_role("button", name="dot", exact=True).click()
    expect(page.locator(".check > summary strong")).to_contain_text(["numpy float64", "torch float64"])


def test_all_routes_dtypes_and_variants_fit_the_screen(show, record, run_of):
    name = "an_op_with_a_name_that_is_much_longer_than_any_column_should_be"
    records = [
        record(op=name, case=f"cases.TestSweep[n={size}]", dtype=dtype, route=route, order=order, dynamic=dynamic)
        for size in (16, 8)
        for dtype in dtypes.FLOATING
        for route in ROUTES
        for order, dynamic in ((0, False), (2, False), (1, True))
    ]
    page = show(run_of([replace(records[-1], status="failed"), *records[:-1]]))
    for size, view in ((LAPTOP, "dtype"), (LAPTOP, "order"), (LAPTOP, "backend"), (LAPTOP, ""), (PHONE, "")):
        page.set_viewport_size(size)
        page.select_option("[name=view]", view)
        assert page.eval_on_selector_all("html, #scroller, .op", WHOLE), view
    expect(page.locator(".op")).to_have_text([f"{name}[n=8]", f"{name}[n=16]"])
    assert labels(page)[6] == f"{name}[n=8], numpy, compiled: failed, 23 of 24 checks passed"
    expect(page.locator("#folded")).to_be_visible()


def test_the_keyboard_reaches_everything(show, run):
    page = show(run)

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.locator(":focus")

    expect(after("/")).to_have_attribute("name", "search")
    page.get_by_role("button", name="Clear").focus()
    expect(after("Tab")).to_have_text("pow")
    expect(after("ArrowDown", "End")).to_have_accessible_name(re.compile("dot, numpy, kernel, float32"))
    cell = re.compile("pow, numpy, composite")
    expect(after("Home", "ArrowUp", "ArrowRight")).to_have_accessible_name(cell)
    after("Enter")
    expect(page.locator("dialog .check")).to_have_count(2)
    expect(after("Tab")).to_contain_text("float64 composite gradient")
    after("Enter")
    expect(page.locator("dialog .message")).to_be_hidden()
    expect(after("Escape")).to_have_accessible_name(cell)
    expect(after("Tab")).to_contain_text("pow-1")


def contrast(first, second):
    def luminance(colour):
        channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    dark, light = sorted(map(luminance, (first, second)))
    return light / dark


def test_states_can_be_told_apart_without_colour_in_both_themes(show, record, run_of):
    page = show(run_of([record(status, op=status) for status in STATUSES], deselected=[record()]))
    page.get_by_label("Show deselected").check()
    assert len(set(page.locator(CELLS).all_text_contents())) == len(STATES)
    colours = "nodes => nodes.map(node => getComputedStyle(node)).map(style => [style.color, style.backgroundColor])"
    grounds = []
    for switch, offered in (
        (lambda: None, "Dark theme"),
        (lambda: page.emulate_media(color_scheme="dark"), "Light theme"),
        (lambda: page.click("#theme"), "Dark theme"),
    ):
        switch()
        expect(page.locator("#theme")).to_have_text(offered)
        pairs = page.eval_on_selector_all(f"body, {CELLS}", colours)
        assert min(contrast(*pair) for pair in pairs) >= 4.5
        grounds.append(pairs[0][1])
    assert grounds[0] == grounds[2] != grounds[1]


def test_the_page_folds_checks_as_the_other_reports_do(show, record, run_of):
    run = run_of(
        [
            record(status, op=f"{first} {second}", order=order)
            for first, second in combinations_with_replacement(STATUSES, 2)
            for order, status in enumerate((first, second))
        ]
    )
    rows = tables(measure(run))["numpy"][0].rows
    assert labels(show(run)) == [
        f"{op}, numpy, kernel, float64: {MARKS[cell.mark].name}, {cell.passed} of 2 checks passed"
        for op, row in rows.items()
        for cell in row.values()
    ]


def test_users_text_stays_text(show, hostile_run, hostile):
    page = show(hostile_run)
    expect(page.locator("#outcome")).to_contain_text(hostile[0][1])
    assert set(page.locator("#matrix tbody .op").all_text_contents()) == {"other", *(shown for _, shown in hostile)}
    assert set(page.locator("#broken h3").all_text_contents()) == {shown for _, shown in hostile}
    page.click("#failures summary")
    for text, shown in hostile:
        page.locator(".failure").filter(has=page.get_by_text(shown, exact=True)).dispatch_event("click")
        expect(page.locator("dialog .message")).to_have_text(shown.replace(r"\n", "\n"))
        assert page.locator("dialog .source pre").first.evaluate("(node, text) => node.textContent === text", text)
        page.keyboard.press("Escape")
    page.locator("#matrix tbody .op", has_text="&amp;").first.click()
    page.reload()
    expect(page.locator("#detail-title")).to_contain_text(hostile[2][1])
    assert page.evaluate("[window.injected, document.images.length]") == [None, 0]


def test_accuracy_has_a_table_that_follows_the_filters_and_opens_the_checks(show, record, run_of, errors):
    half = {"dtype": "bfloat16"}
    records = [
        record(**half, order=0, accuracy=errors("once", "rounding", out=(0.499, 0.281))),
        record(**half, accuracy=errors(x=(1.41, 0.3), y=(0, 0))),
        record(**half, case="cases.TestOther", accuracy=errors(x=(1, 0.42))),
        record(**half, probe="large", accuracy=errors(x=(9, 9))),
        record(**half, order=2, accuracy=errors(x=(9, 9))),
        record(**half, route="composite", accuracy=errors(x=(3, 2))),
        record("failed", **half, route="composite", variant="b", accuracy=errors("", x=(1e9, 1e8))),
        record(op="pow", order=0, accuracy=errors(out=(0, 0))),
    ]
    page = show(run_of(records))
    figures = "rows => rows.map(row => Array.from(row.querySelectorAll('td'), cell => cell.textContent))"
    assert page.eval_on_selector_all("#accuracy tbody tr", figures) == [
        ["", "0.5 / 0.28", "1.4 / 0.42"],
        ["", "", "3 / 2 some wrong"],
        ["exact", "", ""],
    ]
    for cell, said in (
        ("0.5 / 0.28", 'out: 0.5 ULP worst, 0.28 RMS; meets the level "once"; largest term: rounding'),
        ("some wrong", "x: 1.0e+9 ULP worst, 1.0e+8 RMS; did not pass"),
        ("exact", "out: exact"),
    ):
        page.locator("#accuracy td button", has_text=cell).click()
        expect(page.locator("dialog")).to_contain_text(said)
        page.keyboard.press("Escape")
    page.get_by_role("searchbox").fill("pow")
    expect(page.locator("#accuracy td")).to_have_text(["exact"])
    page.get_by_role("searchbox").fill("nothing")
    expect(page.locator("#accuracy-nothing")).to_be_visible()
    expect(show(run_of([record()])).locator("body > :not(script)", has_text="Accuracy")).to_have_count(0)


def test_accuracy_rows_are_built_as_they_are_needed_and_names_stay_text(show, record, run_of, errors, hostile):
    named = {text: errors(text, text, x=(1, 1))["x"] for text, _ in hostile}
    page = show(run_of([record(op=f"{hostile[1][0]}{number}", accuracy=named) for number in range(120)]))
    page.set_viewport_size(PHONE)
    rows = page.locator("#accuracy tbody tr")
    expect(rows).to_have_count(50)
    rows.last.scroll_into_view_if_needed()
    expect(rows).to_have_count(100)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator("#accuracy td button").first.click()
    for _, shown in hostile:
        expect(page.locator("dialog")).to_contain_text(f'{shown}: 1 ULP worst, 1 RMS; meets the level "{shown}"')
    assert page.evaluate("[window.injected, document.images.length]") == [None, 0]


def test_an_override_needs_no_reason(show, record, run_of):
    page = show(run_of([record(overrides=[{"source": "case", "reason": "", "values": {"rounds": "once"}}])]))
    assert page.locator("#overrides .item p").last.inner_html() == "<code>rounds = once</code>"
    page.click(CELLS)
    expect(page.locator("dialog dd", has_text="rounds")).to_have_text("rounds = once (case)")


def test_a_large_run_is_compressed_and_built_as_it_is_needed(show, record, run_of, tmp_path):
    records = [
        record("failed", op=f"op{op:03}", probe=f"edge{probe:02}", message=f"点 {op}:{probe}\n{'wrong ' * 300}")
        for op in range(200)
        for probe in range(50)
    ]
    page = show(run_of(records))
    assert (tmp_path / "index.html").stat().st_size < sum(len(item.message) for item in records) / 20
    rows = page.locator("#matrix tbody tr")
    first = rows.count()
    assert first < 200
    rows.last.scroll_into_view_if_needed()
    expect(rows).not_to_have_count(first)

    page.get_by_role("searchbox").fill("op199")
    page.click(CELLS)
    page.get_by_role("button", name="Show more (10 left)").click()
    page.get_by_text("edge49").click()
    expect(page.locator("dialog .message").last).to_contain_text("点 199:49")


def test_when_scripts_must_be_left_out_each_op_keeps_its_share(show, record, run_of, monkeypatch):
    monkeypatch.setattr(payload, "MOST_IN_FULL", 2)
    failures = [record("failed", op=op, order=order, script=f"print({order})") for op in "ab" for order in (0, 1)]
    page = show(run_of(failures))
    page.get_by_label("b, numpy, kernel").click()
    page.get_by_text("numpy float64 kernel gradient", exact=True).click()
    expect(page.locator("dialog .check")).to_contain_text(["print(0)", "only in results.jsonl"])
