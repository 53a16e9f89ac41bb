"""A test for each pair of a problem and an answer that `optest verify` was given."""

from __future__ import annotations

import ast
import os
from pathlib import Path
from typing import Any

from optest.api import calls, runner
from optest.api.answers.judging import judge
from optest.api.answers.task import Task, verification
from optest.errors import CheckError


def pytest_generate_tests(metafunc: Any) -> None:
    tasks = ast.literal_eval(Path(os.environ["OPTEST_ANSWERS"]).read_text("utf-8"))
    metafunc.parametrize("pair", [(name, Task(**fields)) for name, fields in tasks.items()], ids=list(tasks))


@calls.followed
def test_answer(pair: tuple[str, Task]) -> None:
    name, task = pair
    if not (found := verification(judge(task, runner.active().options, name))):
        raise CheckError(str(found), found.records)
