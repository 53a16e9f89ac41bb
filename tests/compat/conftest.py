"""The files in `files/` are written in Paddle's style. They are run once, as a user would, and the tests read that."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from optest.results import file as results

collect_ignore = ["files"]
FILES = Path(__file__).parent / "files"


class Finished:
    def __init__(self, folder, *command):
        done = subprocess.run([sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True, timeout=600)
        self.folder, self.status, self.output = folder, done.returncode, done.stdout + done.stderr
        assert (folder / "reports/latest/results.jsonl").exists(), self.output
        self.run = results.read(folder / "reports/latest")

    def test(self, cls, method):
        (found,) = (t for name, t in self.run.tests.items() if name.replace("::", ".").endswith(f".{cls}.{method}"))
        return found

    def records(self, cls, method, **facts):
        return [
            record
            for record in self.run.records
            if record.case.endswith(f".{method}.{cls}") and all(getattr(record, k) == v for k, v in facts.items())
        ]


def copy_of_files(tmp_path_factory):
    pytest.importorskip("paddle")
    folder = tmp_path_factory.mktemp("compat")
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def ran(tmp_path_factory):
    return Finished(copy_of_files(tmp_path_factory), "optest", "run", "--paddle-compat", ".", "-n", "1")


@pytest.fixture(scope="session")
def ran_with_extra(tmp_path_factory):
    """Under plain pytest, so that both ways in are used."""
    folder = copy_of_files(tmp_path_factory)
    return Finished(folder, "pytest", "--optest-paddle-compat-extra", "test_extra_op.py", "tree", "-q")
