import random
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from optest import report
from optest.errors import UsageError
from optest.report import markdown
from optest.report.digest import summarise
from optest.report.gates import Gates, judge
from optest.results import file as results

STRUCTURE = {"h1", "h2", "h3", "p", "ul", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td"}


class Rendered(HTMLParser):
    """Markdown as a reader sees it: its tags, its text, and its table rows."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.tags_in_cells, self.rows, self.text, self.in_cell = set(), set(), [], "", False
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attributes):
        (self.tags_in_cells if self.in_cell else self.tags).add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.rows[-1][-1] += data


def render(run, **options):
    return markdown.render(summarise(run), **options)


def test_a_missed_gate_is_the_first_thing_said(record, run_of):
    run = run_of([record()], decomposable={"numpy": ["exp"]})
    assert "gap" not in render(run)
    text = Rendered(markdown.render(summarise(run, judge(run, Gates(fail_under=60))))).text
    assert "FAILED. 1 check: 1 passed." in text[:60]
    assert "Coverage is 50.0%, under the required 60%." in text[:200]
    assert "Untested: exp" in text


def test_tables_are_op_by_dtype(record, run_of):
    records = [
        record(),
        record(dtype="float32"),
        record("unsupported", dtype="float32", order=2, route="vmap", message="no batching rule"),
        record("skipped", dtype="float32", order=0, message="its own truth"),
        record("failed", op="pow", dtype="bfloat16"),
        record(op="pow", dtype="bfloat16", order=0),
        record("unsupported", route="composite", order=0),
        record(route="composite"),
        record("skipped", backend="torch", message="not installed"),
        record(case="cases.TestSweep[n=16]"),
        record(case="cases.TestSweep[n=8]"),
    ]
    page = Rendered(render(run_of(records, decomposable={"numpy": ["dot", "exp", "sin"]}, suites=("catalog",))))
    del page.rows[:2]  # The failure.
    assert page.rows[1:5] == [
        ["⏭️ skipped", "1 check of dot on numpy (float32 kernel forward)", "its own truth"],
        ["⏭️ skipped", "1 check of dot on torch (float64 kernel gradient)", "not installed"],
        ["⊘ unsupported", "1 check of dot on numpy (float32 vmap order 2)", "no batching rule"],
        ["⊘ unsupported", "1 check of dot on numpy (float64 composite forward)", ""],
    ]
    assert page.rows[5:] == [
        ["op", "float64", "float32", "bfloat16"],
        ["pow", "", "", "❌ failed (1/2 passed)"],
        ["dot", "✅ passed", "✅ passed in part", ""],
        ["dot[n=8]", "✅ passed", "", ""],
        ["dot[n=16]", "✅ passed", "", ""],
        *(["op", "float64"], ["dot", "✅ passed"]),
        *(["op", "float32"], ["dot", "⊘ unsupported"]),
        page.rows[-4],
        ["numpy", "1.10 (cpu)", "6", "9", "0", "9", "66.6%", "2", "2", "33.3%"],
        ["torch", "not loaded", "0", "1", "0", "1", "0%", "1", "not known", "0%"],
        ["total", "", "6", "10", "0", "10", "60.0%", "2", "2", "30.0%"],
    ]
    assert "Untested: exp, sin" in page.text


def test_allowances_are_listed_with_their_reasons(record, run_of):
    override = {"source": "TestDot", "reason": "sums in half precision", "values": {"rtol": 0.5}}
    records = [
        record(overrides=[override]),
        record("skipped", probe="ties", message="no order is defined"),
        record("known", order=2, fault="dot-1"),
    ]
    fault = {"id": "dot-1", "backend": "numpy", "op": ["dot", "vdot"], "reason": "drops a term"}
    assert Rendered(render(run_of(records, faults={"dot-1": fault, "unmet": {"id": "unmet"}}))).rows[-5::2] == [
        ["dot-1", "numpy", "dot, vdot", "drops a term", "1"],
        ["TestDot", "cases.Test_dot", "rtol = 0.5", "sums in half precision"],
        ["cases.Test_dot", "ties", "no order is defined"],
    ]


@pytest.mark.parametrize(("message", "shown"), [("wrong\n  stack", "wrong"), ("raised:\n  why", "raised: why")])
def test_failures_are_listed_by_their_plainest_form(record, run_of, message, shown):
    records = [record("failed", message=message, **place) for place in ({"order": 2}, {"probe": "a"}, {})]
    example = "cases.Test_dot, float64 kernel gradient, probe base"
    assert ["dot", "numpy", "❌ failed: 2", example, shown, "probe a; order 2"] in Rendered(
        render(run_of(records))
    ).rows


def test_users_text_stays_text(hostile_run, hostile):
    source = render(hostile_run)
    page = Rendered(source)
    assert page.tags <= STRUCTURE | {"strong", "details", "summary"}
    assert not page.tags_in_cells
    for text, shown in hostile:
        assert [shown, "❌ failed"] in page.rows
        assert f"gap {shown} gap" in page.text
        if text == shown:
            assert [text, text] in page.rows  # As a broken case, and as its message.
    assert "https://" not in source
    assert "www." not in source


def test_random_punctuation_stays_text(record, run_of):
    rng = random.Random(0)
    names = {"".join(rng.choices("ab1_*|\\`<>&;#[]()!~$:/.-=é", k=rng.randint(1, 8))) for _ in range(1000)}
    page = Rendered(render(run_of([record(op=name, case="cases.Test") for name in names])))
    assert sorted(row for row in page.rows if row[1] == "✅ passed") == [[name, "✅ passed"] for name in sorted(names)]
    assert not page.tags_in_cells


def test_the_text_does_not_depend_on_the_machine_or_the_order_of_records(record, run_of):
    def made(home, seconds, arrange):
        message = f'File "{home}kernels.py", line 3: <Op at 0x7f00000{seconds}00> is x/y/z'
        override = {"source": f"{home}pyproject.toml", "reason": "slow", "values": {}}
        records = [
            record("failed", probe=probe, order=order, message=message, seconds=seconds, overrides=[override])
            for probe in ("ties", "zeros")
            for order in (1, 2)
        ]
        broken = [results.Broken(f"{home}test_{name}.py", message) for name in "ab"]
        header = {"seconds": seconds, "started": str(seconds), "python": str(seconds)}
        return render(run_of(records[::arrange], broken=broken[::arrange], **header))

    text = made("/home/ann/project/", 11, 1)
    assert text == made("C:\\Users\\bob\\", 22, -1)
    assert "kernels.py" in text
    assert "x/y/z" in text


def test_a_huge_run_fits_a_job_summary_and_keeps_its_failures(record, run_of):
    records = [record(op=f"{'点' * 50}{number}") for number in range(8000)]
    source = render(run_of([*records, record("failed", op="🙂")]))
    assert 2**19 < len(source.encode()) <= 2**20
    assert "| 🙂 | ❌ failed |" in source
    assert f"Left out for size: {8000 - source.count('| ✅ passed |'):,} rows." in source


@pytest.mark.parametrize("most_bytes", [300, 1500, 5000, 10000])
def test_any_size_limit_is_kept_and_admitted(hostile_run, most_bytes):
    source = render(hostile_run, most_bytes=most_bytes)
    assert len(source.encode()) <= most_bytes
    assert "out for size" in source


def test_accuracy_keeps_routes_and_orders_apart_and_takes_the_least_accurate_case(record, run_of, errors):
    half = {"dtype": "bfloat16"}
    records = [
        record(order=0, accuracy=errors(out=(0, 0))),
        record(order=0, **half, accuracy=errors(out=(0.499, 0.281))),
        record(order=0, **half, probe="large", accuracy=errors(out=(9, 9))),
        record(**half, accuracy=errors(x=(1.41, 0.3), y=(0.5, 0.2))),
        record(**half, case="cases.TestOther", dynamic=True, accuracy=errors(x=(1, 0.42))),
        record("inconclusive", **half, case="cases.TestUnsure", accuracy=errors(x=(9, 9))),
        record(**half, order=2, accuracy=errors(x=(9, 9))),
        record(**half, route="composite", variant="a", accuracy=errors(x=(123, 2.04))),
        record("known", **half, route="composite", variant="b", accuracy=errors("", x=(1e9, 1e9))),
        record("failed", route="jvp", accuracy=errors("", out=(1e9, 1e9))),
        record(dtype="int64", order=0),
        record(backend="torch", accuracy=errors(x=(2, 1))),
    ]
    text = render(run_of(records))
    assert Rendered(text[text.index("## Accuracy") :]).rows == [
        ["op", "worst / RMS of", "float64", "bfloat16"],
        ["dot", "kernel forward", "exact", "0.5 / 0.3"],
        ["dot", "kernel gradient", "", "1.4 / 0.4"],
        ["dot", "composite gradient", "", "120 / 2.0, some wrong"],
        ["dot", "jvp tangent", "wrong", ""],
        ["op", "worst / RMS of", "float64"],
        ["dot", "kernel gradient", "2.0 / 1.0"],
    ]
    assert text == render(run_of(records[::-1]))


def test_accuracy_changes_no_other_line_and_is_the_first_to_go_for_size(record, run_of, errors):
    def made(accuracy, **options):
        return render(run_of([record(op=f"op{number}", accuracy=accuracy) for number in range(100)]), **options)

    without = made(None)
    assert "Accuracy" not in without
    assert made(errors(x=(0.499, 0.281))) == made(errors(x=(0.487, 0.302)))
    for room in (100, 400, 2000):
        most = len(without.encode()) + room
        text = made(errors(x=(3, 1)), most_bytes=most)
        assert text.startswith(without + "\n## Accuracy")
        assert len(text.encode()) <= most
        assert "out for size" in text


def test_names_in_the_accuracy_table_stay_text(record, run_of, errors, hostile):
    records = [record(op=text, dtype=text, route=text, accuracy=errors(x=(1, 1))) for text, _ in hostile]
    page = Rendered(render(run_of(records)))
    assert not page.tags_in_cells
    assert all([shown, f"{shown} gradient"] in [row[:2] for row in page.rows] for _, shown in hostile)


def test_a_file_cut_off_mid_line_is_reported_as_incomplete(record, run_of, tmp_path):
    lines = list(results.lines(run_of([record(), record(op="pow")])))
    for text, cut in (("".join(lines), False), ("".join(lines[:-1])[:-20], True)):
        (tmp_path / "results.jsonl").write_text(text)
        run = results.read(tmp_path)
        report.write(run, tmp_path)
        for name in ("coverage.md", "index.html"):
            assert ("is cut off" in (tmp_path / name).read_text("utf-8")) == cut
        assert ("1 not run" in report.terminal(run)) == cut
        assert ("| pow | ⛔ not run |" in render(run)) == cut


def test_a_write_that_fails_keeps_the_old_file(tmp_path):
    def pieces():
        yield "new"
        raise KeyboardInterrupt

    (tmp_path / "index.html").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        report.replace(tmp_path / "index.html", pieces())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"index.html": "old"}


def test_other_files_are_left_alone_and_an_unwritable_folder_is_named(run_of, tmp_path):
    (tmp_path / "notes").write_text("mine")
    report.write(run_of([]), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"notes", "coverage.md", "index.html"}
    with pytest.raises(UsageError, match=r"cannot write .*notes"):
        report.write(run_of([]), tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
