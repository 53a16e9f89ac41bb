import shutil

import pytest

from optest import report
from optest.report.gates import Gates, judge
from optest.results.file import Broken, Environment, PlainTest, Run
from optest.results.records import Record

HOSTILE = [
    "</script><script>window.injected = 1</script>",
    "<img src=x onerror='window.injected = 1'><!-- <script>",
    'a | b \\| c \\ "quoted" &amp; &#124;',
    "`code` **bold** _it_ __init__ ~~gone~~ [link](x) ![i](x) $x$ # @name",
    "https://example.invalid www.example.invalid",
    "{{ 7 * 7 }} {% raw %} ${x}",
    "点积 الضرب Ünïcödé 🙂",
    "1.10",
    "__proto__",
    "two\nlines\r\x00\x1b[31m\ud800\u202e\u2028",
]


def _record(status="passed", *, op="dot", backend="numpy", dtype="float64", route="kernel", order=1, **rest):
    place = {"case": f"cases.Test_{op}", "dynamic": False, "probe": "base"} | rest
    return Record(op=op, backend=backend, dtype=dtype, route=route, order=order, status=status, **place)


def _errors(level="each step", term="steps", **arrays):
    return {
        name: {"worst": worst, "rms": rms, "count": 9, "level": level, "term": term}
        for name, (worst, rms) in arrays.items()
    }


def _run(records, deselected=(), decomposable=None, **rest):
    plan = {record.check: False for record in deselected} | {record.check: True for record in records}
    environments = [Environment(name, "1.10", "cpu", tuple(ops)) for name, ops in (decomposable or {}).items()]
    header = {"optest": "0.1.0", "python": "3.12.1"} | rest
    return Run(records=list(records), plan=plan, environments=environments, **header)


@pytest.fixture
def record():
    """Makes a record; by default a passed float64 gradient of `dot` on the declared inputs."""
    return _record


@pytest.fixture
def errors():
    """Makes a record's `accuracy` from the worst and the RMS error of each array."""
    return _errors


@pytest.fixture
def run_of():
    """Makes a run of records. The checks of `deselected` records are planned, but not selected."""
    return _run


@pytest.fixture
def hostile():
    """Pairs of awkward text and the way it must read on one line."""
    spelt = r"two\nlines\r\x00\x1b[31m\ud800\u202e\u2028"
    return [(text, text if text.isprintable() else spelt) for text in HOSTILE]


@pytest.fixture
def hostile_run():
    """A run with awkward text in every place that a user's words reach."""
    records = []
    for text in HOSTILE:
        fields = dict.fromkeys(("op", "case", "message", "variant", "proof", "program", "command", "script"), text)
        override = {"source": text, "reason": text, "values": {text: 1}}
        records += [
            _record("failed", **fields, notes=[text], overrides=[override], worst={"name": text}),
            _record("skipped", **fields, probe=text),
            _record("known", **fields, order=0, fault=text),
            _record("unsupported", **fields, order=2),
        ]
    return _run(
        [*records, _record(op="other", backend=HOSTILE[0], dtype=HOSTILE[1])],
        decomposable={"numpy": [f"gap {text} gap" for text in HOSTILE]},
        broken=[Broken(text, text) for text in HOSTILE],
        tests={text: PlainTest(text, "failed", text) for text in HOSTILE},
        faults={text: {"id": text, "reason": text, "input": text, "op": [text]} for text in HOSTILE},
        incomplete=HOSTILE[0],
        suites=("catalog",),
    )


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a run's index.html offline, and fails the test on a script error or a request for anything else."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    problems = []
    address = (tmp_path / "index.html").as_uri()
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))

    def show(run, **gates):
        report.write(run, tmp_path, judge(run, Gates(**gates)))
        page.goto("about:blank")
        page.goto(address)
        return page

    yield show
    context.close()
    assert not problems
