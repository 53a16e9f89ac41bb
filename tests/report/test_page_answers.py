"""What someone who opens the page from CI wants to know, and where its links lead."""

import re

import pytest
from playwright.sync_api import expect

FAULT = {
    "id": "pow-1",
    "backend": "numpy",
    "version": ">=1.9,<2",
    "symptom": ["value"],
    "probe": ["base"],
    "reason": "the exponent is rounded",
    "input": "x = 1.5",
    "observed": "6.1",
    "right": "6.096",
}


def opened(page, label):
    page.get_by_role("button", name=re.compile(label)).first.click()
    return page.get_by_role("dialog")


def visit(page, address):
    """Open a link afresh. A reload would put back whatever scroll position the browser had last saved."""
    link = f"{page.url.partition('#')[0]}#{address}"
    page.goto("about:blank")
    page.goto(link)


def test_a_marked_pass_names_the_case_that_was_not_judged_and_its_own_reason(show, record, run_of):
    own = record("skipped", order=0, case="cases.TestAlone", message="its own float64 forward is the truth")
    reasons = opened(show(run_of([record(), record(order=0), own])), "passed in part").locator(".reasons")
    expect(reasons).to_contain_text("In cases.TestAlone, numpy float64 kernel forward was not judged")
    expect(reasons).to_contain_text("its own float64 forward is the truth")
    expect(reasons).not_to_contain_text("framework is missing")


def test_a_known_cell_says_whose_fault_it_is_once(show, record, run_of):
    known = record("known", fault="pow-1", message="the exponent is rounded\nout is wrong at [0]")
    panel = opened(show(run_of([known], faults={"pow-1": FAULT}, decomposable={"numpy": []})), "known, 0 of")
    for words in ("known fault of numpy 1.10", ">=1.9,<2", "does not fail the run", "6.096", "out is wrong at [0]"):
        expect(panel).to_contain_text(words, use_inner_text=True)
    assert panel.inner_text().count("the exponent is rounded") == 1


@pytest.mark.parametrize(
    ("bounds", "is_wide"),
    [({}, True), ({"max_error": 5}, True), ({"max_error": 0.1}, False), ({"max_share": 0.5}, False)],
)
def test_an_entry_that_zeros_would_meet_shows_as_switched_off(show, record, run_of, tmp_path, bounds, is_wide):
    entry = {key: value for key, value in FAULT.items() if key != "probe"} | bounds
    page = show(run_of([record("known", fault="pow-1")], faults={"pow-1": entry}))
    expect(page.locator("#matrix .mark.switched_off")).to_have_count(int(is_wide))
    assert ("switched off" in next(tmp_path.rglob("coverage.md")).read_text()) == is_wide


def test_an_inconclusive_check_has_no_figure(show, record, run_of):
    page = show(run_of([record("inconclusive", message="too noisy"), record(probe="unchanged", used=0.0)]))
    expect(opened(page, "inconclusive, 0 of").locator(".check > summary")).not_to_contain_text("of tolerance")


def test_a_link_leads_to_its_matrix_and_the_focus_follows_a_section_link(show, record, run_of):
    page = show(run_of([record("failed", op=f"op{at}", message="wrong\n" * 9) for at in range(30)] + [record()]))
    page.set_viewport_size({"width": 900, "height": 400})
    visit(page, "search=dot")
    expect(page.locator("#matrix")).to_be_in_viewport()
    page.get_by_role("navigation").get_by_role("link", name="Matrix").click()
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('section').id") == "matrix-section"


def test_ops_are_counted_once_and_a_chip_agrees_with_its_heading(show, record, run_of):
    records = [record("failed"), record(order=0), record(backend="torch"), record(op="pow")]
    page = show(run_of(records, decomposable={"numpy": ["exp"], "torch": ["exp"]}), show_gaps=True)
    expect(page.locator("#coverage")).to_contain_text("1 decomposable op with no case, beside 2 with one")
    page.locator("[data-filter=failed]").click()
    expect(page.locator("#shown")).to_have_text("1 of 4 checks")


def test_what_is_not_there_is_explained_and_the_theme_is_kept(show, record, run_of):
    page = show(run_of([record()], deselected=[record(op="left_out")]))
    page.get_by_role("searchbox").fill("left_out")
    expect(page.locator("#nothing")).to_contain_text("1 deselected check")
    visit(page, "open.op=gone")
    expect(page.get_by_role("alert")).to_contain_text("gone, which this report does not have")
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    assert page.evaluate("document.documentElement.style.colorScheme") == "dark"
