import re
from itertools import combinations_with_replacement

import pytest
from playwright.sync_api import expect

from optest.report import payload
from optest.report.coverage import STATES, measure
from optest.report.tables import tables
from optest.results.records import STATUSES

SCRIPT = "import numpy as np\n\nprint('<b>', np.ones(2))\n"
CELLS = "#matrix td button"


@pytest.fixture
def run(record, run_of):
    failure = {
        "message": "the gradient of x is wrong",
        "used": 40.0,
        "worst": {"name": "x", "index": [1, 2], "expected": 2**63 - 1, "actual": "nan", "allowed": 1e-9},
        "error_map": {"shape": [2, 3], "cells": ["000", "109"]},
        "program": "%0 = multiply(x, y)",
        "command": "optest run 'test_pow.py::TestPow' --probe zeros",
        "script": SCRIPT,
    }
    override = {"source": "TestDot", "reason": "sums in half precision", "values": {"rtol": 0.5}}
    records = [
        record(used=0.125, program="%0 = dot(x, y)"),
        record(dtype="float32", overrides=[override]),
        record("skipped", dtype="float32", probe="ties", message="no order is defined"),
        record(backend="torch", order=2, case="cases.TestBatched"),
        record(op="pow", route="composite", order=0),
        record("failed", op="pow", route="composite", probe="zeros", **failure),
        record("known", op="pow", dynamic=True, fault="pow-1", used=float("inf")),
    ]
    fault = {"id": "pow-1", "reason": "the exponent is rounded", "input": "x = 1.5", "right": "6.096443691339905"}
    return run_of(records, decomposable={"numpy": ["dot", "softmax"]}, faults={"pow-1": fault}, seed=1234)


def labels(page):
    return page.eval_on_selector_all(CELLS, "cells => cells.map(cell => cell.ariaLabel)")


def test_the_summary_and_the_allowances(show, run):
    page = show(run)
    for part in ("66.6%", "50.0%", "1.10 (cpu)", "optest 0.1.0", "Python 3.12.1", "seed 1234"):
        expect(page.locator("#summary")).to_contain_text(part)
    expect(page.locator("#outcome")).to_contain_text("1 failed")
    expect(page.locator("#incomplete")).to_have_count(0)
    expect(page.locator("#overrides")).to_contain_text(re.compile("sums in half precision.*rtol = 0.5"))
    expect(page.locator("#probes-off")).to_contain_text(re.compile(r"ties\s+no order is defined"))
    page.get_by_text("the exponent is rounded").click()
    expect(page.get_by_text("6.096443691339905")).to_be_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_cell_opens_to_the_failure_and_its_reproduction(show, run):
    page = show(run)
    page.get_by_label("pow, numpy, composite, float64: failed").click()
    panel = page.get_by_role("dialog")
    for part in ("the gradient of x is wrong", "40 times", "9223372036854775807", "%0 = multiply(x, y)"):
        expect(panel).to_contain_text(part, use_inner_text=True)
    blocks = panel.get_by_role("img", name="2 of 6 blocks").locator("span")
    expect(blocks).to_have_text(["", "", "", "1", "", "9"])
    for name, text in (("script", SCRIPT), ("command", "optest run 'test_pow.py::TestPow' --probe zeros")):
        panel.get_by_label(f"Copy the {name}").click()
        expect(panel.get_by_label(f"Copy the {name}")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == text

    for label, parts in (
        ("dot, numpy, kernel, float64", ("12.5%", "%0 = dot(x, y)")),
        ("pow, numpy, dynamic", ("far over", "the exponent is rounded")),
    ):
        panel.get_by_role("button", name="Close").click()
        page.get_by_label(label).click()
        for part in parts:
            expect(panel).to_contain_text(part, use_inner_text=True)
    page.keyboard.press("Escape")
    page.locator("#failures button").click()
    expect(panel.locator(".message")).to_have_text("the gradient of x is wrong")


def test_search_and_filters(show, run):
    page = show(run)
    assert len(labels(page)) == 5
    for name, choice, expected in (
        ("backend", "torch", ["dot, torch, higher order, float64: passed, 1 of 1 check passed"]),
        ("dtype", "float32", ["dot, numpy, kernel, float32: passed, 1 of 1 check passed, not all was judged"]),
        ("route", "composite", ["pow, numpy, composite, float64: failed, 1 of 2 checks passed"]),
        ("order", "forward", ["pow, numpy, composite, float64: passed, 1 of 1 check passed"]),
        ("dynamic", "dynamic", ["pow, numpy, dynamic, float64: known, 0 of 1 check passed"]),
    ):
        page.select_option(f"[name={name}]", choice)
        assert labels(page) == expected
        page.select_option(f"[name={name}]", "")

    page.get_by_role("button", name="1 failed").click()
    expect(page.locator("#matrix tbody .op")).to_have_text(["pow"])
    page.select_option("[name=state]", "passed")
    expect(page.get_by_label("pow, numpy, composite, float64: failed")).to_be_visible()

    page.get_by_role("searchbox").fill("BATCHED dot")
    page.reload()
    expect(page.locator("#matrix tbody .backend")).to_have_text(["torch"])
    page.get_by_role("searchbox").fill("softm")
    expect(page.get_by_text("No check matches.")).to_be_visible()
    expect(page.get_by_text("No case tests softmax on numpy.")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(CELLS)).to_have_count(5)

    groups = page.locator("#matrix [scope=colgroup]")
    page.select_option("[name=view]", "backend")
    expect(groups).to_have_text(["numpy", "torch"])
    page.select_option("[name=view]", "order")
    expect(groups).to_have_text(
        ["kernel gradient", "kernel order 2", "composite forward", "composite gradient", "dynamic kernel gradient"]
    )


def test_the_keyboard_reaches_everything(show, run):
    page = show(run)

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.locator(":focus")

    expect(after("/")).to_have_attribute("name", "search")
    page.get_by_role("button", name="Clear").focus()
    expect(after("Tab")).to_have_text("dot")
    expect(after("End")).to_have_accessible_name(re.compile("dot, numpy, kernel, float32"))
    cell = re.compile("pow, numpy, composite")
    expect(after("Home", "ArrowDown", "ArrowDown", "ArrowRight")).to_have_accessible_name(cell)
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
        f"{op}, numpy, kernel, float64: {cell.state.replace('_', ' ')}, {cell.passed} of 2 checks passed"
        + (", not all was judged" if cell.covered and cell.passed < 2 else "")
        for op, row in rows.items()
        for cell in row.values()
    ]


def test_users_text_stays_text(show, hostile_run, hostile):
    page = show(hostile_run)
    expect(page.locator("#incomplete")).to_contain_text(hostile[0][1])
    assert set(page.locator("#matrix tbody .op").all_text_contents()) == {"other", *(shown for _, shown in hostile)}
    assert set(page.locator("#broken h3").all_text_contents()) == {shown for _, shown in hostile}
    page.click("#failures summary")
    for text, shown in hostile:
        page.locator("#failures button").filter(has=page.get_by_text(shown, exact=True)).click()
        expect(page.locator("dialog .message")).to_have_text(shown.replace(r"\n", "\n"))
        assert page.locator("dialog .source pre").first.evaluate("(node, text) => node.textContent === text", text)
        page.keyboard.press("Escape")
    assert page.evaluate("[window.injected, document.images.length]") == [None, 0]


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
    page.get_by_text("float64 kernel gradient", exact=True).click()
    expect(page.locator("dialog .check")).to_contain_text(["print(0)", "only in results.jsonl"])


def test_a_run_with_nothing_judged_is_not_shown_as_a_success(show, run_of):
    page = show(run_of([]))
    expect(page.locator("#outcome")).to_contain_text("Nothing was judged")
    expect(page.get_by_text("No check matches.")).to_be_visible()
