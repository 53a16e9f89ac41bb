"""Each guide is followed in an empty folder, as it is written.

A block of Python that starts with `# NAME.py` is saved under that name, and one that starts with `# NAME.py, changed`
replaces the definitions that it repeats. A block of `sh` is run, and a block of `text` that follows it must be in its
output, line by line. There, `...` stands for any text, and a number for any number.
"""

import ast
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILE = re.compile(r"# (\w+\.py)(, changed)?\n")
BLOCK = re.compile(r"```(python|sh|text)\n(.*?)```", re.DOTALL)
GUIDES = [path for path in sorted(ROOT.glob("docs/**/*.md")) if FILE.search(path.read_text(encoding="utf-8"))]
SLOW = ("existing-suite", "kernel")


def changed(source, change):
    names = {node.name for node in ast.parse(change).body}
    old = [node for node in ast.parse(source).body if getattr(node, "name", None) in names]
    lines = source.splitlines(keepends=True)
    return "".join(
        [*lines[: min(x.lineno for x in (old[0], *old[0].decorator_list)) - 1], change, *lines[old[-1].end_lineno :]]
    )


def pattern(line):
    parts = re.split(r"(\.\.\.|-?\d[\d.]*(?:e[-+]?\d+)?|\s+)", line.strip())
    loose = [".*" if x == "..." else r"\s+" if x.isspace() else r"-?\d[\d.e+-]*" for x in parts[1::2]]
    return "".join(re.escape(text) + gap for text, gap in zip(parts[::2], [*loose, ""], strict=True))


@pytest.mark.parametrize(
    "guide", [pytest.param(x, id=x.stem, marks=[pytest.mark.slow] * (x.stem in SLOW)) for x in GUIDES]
)
def test_the_guide_works_as_written(guide, tmp_path):
    text = guide.read_text(encoding="utf-8")
    for framework in re.findall(r"^import (torch|jax|paddle)\b", text, re.MULTILINE):
        if not find_spec(framework):
            pytest.skip(f"it needs {framework}")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks, compared = BLOCK.findall(text), 0
    for (kind, body), (next_kind, shown) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if kind == "python" and (named := FILE.match(body)):
            path, source = tmp_path / named[1], body[named.end() :]
            path.write_text(changed(path.read_text(), source) if named[2] else source)
        elif kind == "sh" and "pip install" not in body:
            done = subprocess.run(body, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
            output, shown = done.stdout + done.stderr, shown if next_kind == "text" else ""
            assert [line for line in shown.splitlines() if not re.search(pattern(line), output)] == [], output
            assert bool(done.returncode) == bool(re.search(r"FAILED|WRONG|\d failed", shown)), output
            compared += bool(shown)
    assert compared >= 2
