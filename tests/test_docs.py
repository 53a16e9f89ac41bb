"""Every example in the README and the docs runs, and the pages agree with the code."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import optest
from optest.api import declaration
from optest.results import tolerance
from optest.samples import probes

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
}


def page(name):
    return PAGES[ROOT / name]


def test_every_example_runs(tmp_path):
    written = 0
    for path, text in PAGES.items():
        for number, source in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL)):
            frameworks = re.findall(r"^(?:import|from) (torch|jax|paddle|triton)\b", source, re.MULTILINE)
            # tests/test_guides.py runs those that are named as files.
            if not re.match(r"# \w+\.py", source) and all(
                map(find_spec, frameworks + ["expecttest"] * ("opinfo" in source))
            ):
                (tmp_path / f"test_{path.stem.replace('-', '_')}_{number}.py").write_text(source, encoding="utf-8")
                written += 1
    assert written >= 5
    compat = ["--optest-paddle-compat", "."] if find_spec("paddle") else []
    command = [sys.executable, "-m", "pytest", "-q", "--optest-probe", "base", "--optest-probe", "zeros", *compat]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[path], flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = (path.parent / target).resolve() if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[linked], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    assert all(path.relative_to(ROOT).as_posix() in page("README.md") for path in PAGES if path.parent != ROOT)
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in page("README.md")


def test_every_public_name_attribute_and_probe_is_described():
    everything = "".join(PAGES.values())
    assert [name for name in optest.__all__ if not re.search(rf"`(optest\.)?{name}\b", everything)] == []
    assert [name for name in declaration.ATTRIBUTES if f"`{name}" not in page("docs/cases.md")] == []
    of_probes = page("docs/probes.md") + page("docs/kernel-probes.md")
    assert [name for name in probes.NAMES if f"`{name}`" not in of_probes] == []


def test_the_table_of_tolerances_is_the_policy():
    for dtype, policy in tolerance.POLICIES.items():
        row = re.search(rf"^\| {dtype}\b.*?\|(.*)\|$", page("docs/tolerances.md"), re.MULTILINE)[1]
        assert [float(cell) for cell in row.split("|")] == [getattr(policy, name) for name in tolerance.FIELDS]


def test_no_page_installs_optest_by_a_name_that_is_not_ours():
    pages = [*PAGES, ROOT / "docs/github-actions.yml"]
    by_name = re.compile(r"""pip install (?:-\S+ )*["']?optest\b(?! @|\[\w+\] @)""")
    assert [page.name for page in pages if by_name.search(page.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("column", ["ms", "seconds"])
def test_a_benchmarks_table_replaces_the_one_with_its_header(tmp_path, column):
    (tmp_path / "benchmark.py").write_text(f"print('words\\n| op | {column} |\\n|---|---|\\n| dot | 2 |')")
    before = "<!-- from: python benchmark.py -->\n| op |   ms |\n|---|---|\n| dot | 1 |\n\nMore words.\n"
    (tmp_path / "page.md").write_text(before)
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/publish.py", "page.md"], cwd=tmp_path, capture_output=True
    )
    after = before.replace("  ms", "ms").replace("| 1 |", "| 2 |")
    assert (done.returncode, (tmp_path / "page.md").read_text()) == ((0, after) if column == "ms" else (1, before))
