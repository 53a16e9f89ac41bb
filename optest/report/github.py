"""In GitHub Actions: the summary on the job's page, and an annotation on each failing test."""

from __future__ import annotations

import ast
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from optest.report import failures, markdown
from optest.report.digest import Digest
from optest.report.text import shorten, visible

# GitHub drops the further errors of a step.
_MOST_ANNOTATIONS = 10
_LEAST_ROOM = 1000


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def write_summary(digest: Digest) -> None:
    """The runs of one step share a file, and its limit."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), open(name, "a", encoding="utf-8", newline="\n") as stream:
            if (room := markdown.MOST_BYTES - stream.tell() - 1) > _LEAST_ROOM:
                stream.write(markdown.render(digest, room) + "\n")


def with_annotations(text: str, digest: Digest) -> str:
    """The text of a run, in which no line of a user's can pass for a command, and then the annotations."""
    if not is_running():
        return text
    token = uuid4().hex
    return "\n".join(
        [*list(_annotations(digest))[:_MOST_ANNOTATIONS], f"::stop-commands::{token}", text, f"::{token}::"]
    )


def _annotations(digest: Digest) -> Iterator[str]:
    for failure in digest.failures[:_MOST_ANNOTATIONS]:
        words = shlex.split(failure.record.command, posix=os.name != "nt")
        # The command names the test, or for `verify` the problem and then the answer.
        node = "".join(words[2 + (words[1:2] == ["verify"]) :][:1]).strip('"')
        yield _error(node, failures.heading(failure.record.check), failures.explain(failure))
    for test in digest.tests[:_MOST_ANNOTATIONS]:
        yield from [_error(test.name, test.name, shorten(test.message))] * (test.status in failures.WRONG)
    for item in digest.run.broken[:_MOST_ANNOTATIONS]:
        yield _error(item.case, f"{item.case} is broken", shorten(item.message))


def _error(node: str, title: str, message: str) -> str:
    properties = {**_place(node), "title": visible(title)}
    listed = ",".join(f"{key}={_escaped(x).replace(':', '%3A').replace(',', '%2C')}" for key, x in properties.items())
    return f"::error {listed}::{_escaped(visible(message, block=True))}"


def _place(node: str) -> dict[str, str]:
    """The file of a test's id within the repository, and the line of its innermost class or function there."""
    name, *inside = node.partition("[")[0].split("::") if "::" in node else [node]
    try:
        path, line = Path(name).resolve(), 1
        body = ast.parse(path.read_bytes()).body
        file = path.relative_to(Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve())
    except (OSError, SyntaxError, ValueError):
        return {}
    for step in inside:
        for found in [x for x in body if isinstance(x, ast.ClassDef | ast.FunctionDef) and x.name == step][-1:]:
            body, line = found.body, found.lineno
    return {"file": file.as_posix(), "line": str(line)}


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
