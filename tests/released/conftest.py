"""`program/` is a user's project, written against optest 0.1.0. `stored/` and `expected/` hold what 0.1.0 made of it.

They stand for code and data that users have, so they stay as they are: a test that fails here shows a broken promise.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

collect_ignore = ["program"]
HERE = Path(__file__).parent

# The module of `absent` does not exist, as when a backend's framework is not installed.
ENTRY_POINTS = """\
[optest.backends]
complex_step = complex_step:ComplexStep
absent = a_framework_that_is_not_installed:Backend
"""


class Finished(NamedTuple):
    status: int
    output: str


class Project:
    """A copy of the program and the stored results, with the outside backends installed."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(HERE / "program", root, dirs_exist_ok=True)
        shutil.copytree(HERE / "stored", root / "stored")
        package = root / "site" / "outside_backends-1.0.dist-info"
        package.mkdir()
        (package / "METADATA").write_text("Metadata-Version: 2.1\nName: outside-backends\nVersion: 1.0\n")
        (package / "entry_points.txt").write_text(ENTRY_POINTS)

    def python(self, *arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        environment["PYTHONPATH"] = os.pathsep.join([str(self.root / "site"), *inherited])
        command = [sys.executable, "-m", *arguments]
        done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True, timeout=300)
        return Finished(done.returncode, done.stdout + done.stderr)

    def expect(self, status, command, *more):
        """Run `python -m` with the words of a command, and check its exit status."""
        done = self.python(*command.split(), *more)
        assert done.status == status, done.output
        return done.output

    def events(self, folder="reports/latest", kind="result"):
        lines = (self.root / folder / "results.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["kind"] == kind]

    def base(self, folder="reports/latest"):
        """The status on the declared inputs, by case, backend, dtype, route, order, sizes and variant."""
        found = {}
        for record in self.events(folder):
            if record["probe"] == "base":
                words = [record[name] for name in ("case", "backend", "dtype", "route", "order")]
                words += ["dynamic" if record["dynamic"] else "static", record.get("variant", "-")]
                found.setdefault(" ".join(map(str, words)), set()).add(record["status"])
        return {key: "+".join(sorted(statuses)) for key, statuses in found.items()}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def bare(project):
    """The project without its settings, so that only the options of a command count."""
    (project.root / "pyproject.toml").write_text("")
    return project
