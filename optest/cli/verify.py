"""`optest verify`: one pair in this process, or two folders of them on the usual workers."""

from __future__ import annotations

import ast
import json
import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from optest.errors import UsageError
from optest.plugin import options
from optest.plugin.common import answers_suite
from optest.report.text import counted, natural, visible
from optest.results import file as results

if TYPE_CHECKING:
    from optest.api.answers.task import Task, Verification

# As KernelBench names the answers of a run, and its problems.
_ANSWER, _PROBLEM = re.compile(r"(?:level_(\d+)_)?problem_(\d+)_"), re.compile(r"(\d+)_")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("problem", metavar="PROBLEM", help="a file with Model and get_inputs, or a folder of them")
    command.add_argument("answer", metavar="ANSWER", help="a file with ModelNew, or a folder of them")
    command.add_argument("--order", type=options.whole_number, default=0, help="1 also judges gradients (default: 0)")
    command.add_argument("--dtype", help="cast the models and their floating inputs to this dtype")
    command.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=_size,
        action="append",
        default=[],
        help="change a size at the top of the problem; may be repeated",
    )
    command.add_argument("--any-size", action="store_true", help="let a wrong result at other sizes decide too")
    command.add_argument("--json", action="store_true", help="print one JSON object for each pair, and nothing else")
    command.add_argument(
        "--timeout",
        **{
            **options.ALL["timeout"],
            "help": "the time for each call of the answer, and for its import; 0 is no limit (default: 300)",
        },
    )
    for name in ("device", "seed", "out", "junit-xml"):
        command.add_argument(f"--{name}", **options.ALL[name])


def _size(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise ArgumentTypeError(f"{text!r} is not a name and a Python value, such as batch_size=8") from None


def verify(given: Namespace, run: Callable[[list[str]], int]) -> int:
    """`run` takes the words of another command of optest's."""
    from optest.api.answers import judging
    from optest.api.answers.task import DEFAULT_TIMEOUT, Task, verification
    from optest.results.options import Options

    timeout = DEFAULT_TIMEOUT if given.timeout is None else given.timeout
    settings = (
        given.order,
        given.device or "cpu",
        given.dtype,
        given.seed or 0,
        dict(given.set),
        given.any_size,
        timeout,
    )
    task, folders = (
        Task(given.problem, given.answer, *settings),
        [os.path.isdir(x) for x in (given.problem, given.answer)],
    )
    if folders == [True, False] and os.path.exists(given.answer):
        raise UsageError(f"{given.problem} is a folder, so the answers must be one too")
    tasks = _paired(task) if folders[1] else {task.op: task}
    tasks = {name: judging.checked(each) for name, each in tasks.items()}
    judging.require_names(task.sizes, {each.problem for each in tasks.values()})
    if folders[1] or given.out or given.junit_xml:
        return _on_workers(tasks, given, run)
    found = verification(judging.judge(tasks[task.op], Options()))
    print(_as_json(task, found) if given.json else visible(found, block=True))
    return int(not found)


def _as_json(task: Task, found: Verification) -> str:
    event = json.loads(results.line("", {"problem": task.problem, "answer": task.answer, **found.as_json()}))
    return json.dumps({name: value for name, value in event.items() if name != "kind"})


def _paired(task: Task) -> dict[str, Task]:
    """By the answer's name. Its problem has the same name, or the number in the answer's."""
    answers, home = Path(task.answer), Path(task.problem)
    if not home.exists():
        raise UsageError(f"no such file or folder: {home}")
    problems, tasks, alone = sorted(home.rglob("*.py")) if home.is_dir() else [home], {}, []
    for answer in sorted(answers.rglob("*.py"), key=lambda path: natural(str(path))):
        name, numbers = answer.relative_to(answers), _ANSWER.search(answer.name)
        choices = [
            problems * home.is_file(),
            [x for x in problems if x == home / name],
            [x for x in problems if x.name == name.name],
        ]
        if numbers:
            numbered = [x for x in problems if (found := _PROBLEM.match(x.name)) and int(found[1]) == int(numbers[2])]
            choices += [[x for x in numbered if x.resolve().parent.name == f"level{numbers[1]}"], numbered]
        is_answer = b"ModelNew" in answer.read_bytes()
        if (
            (chosen := next((each[0] for each in choices if len(each) == 1), None))
            and (is_answer or home.is_dir())
            and answer.name != "__init__.py"
        ):
            tasks[name.with_suffix("").as_posix()] = replace(task, problem=str(chosen), answer=str(answer))
        elif is_answer:
            alone.append(str(answer))
    if alone or not tasks:
        what = f"no problem in {home} goes with {', '.join(alone[:5])}" if alone else f"{answers} holds no answer"
        raise UsageError(f"{what}; an answer has its problem's file name, or its number as in level_1_problem_19_x.py")
    if unanswered := len({*map(str, problems)} - {each.problem for each in tasks.values()}):
        print(f"optest: there is no answer to {counted(unanswered, 'problem')}", file=sys.stderr)
    return tasks


def _on_workers(tasks: dict[str, Task], given: Namespace, run: Callable[[list[str]], int]) -> int:
    from optest.api.answers.task import NOT_JUDGED, Verification, verification

    out = given.out or options.DEFAULT_OUT
    words = [
        "run",
        str(answers_suite()),
        f"--out={out}",
        "--timeout=0",
        f"--device={given.device or 'cpu'}",
        f"--seed={given.seed or 0}",
    ]
    words += [f"--junit-xml={given.junit_xml}"] * bool(given.junit_xml) + [f"-n{given.n or len(tasks)}"] * (
        given.n is not None or len(tasks) == 1
    )
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr if given.json else sys.stdout):
        (listing := Path(folder, "tasks")).write_text(repr({name: asdict(x) for name, x in tasks.items()}), "utf-8")
        os.environ["OPTEST_ANSWERS"] = str(listing)
        try:
            status = run([*words, "--", "-c", os.devnull, "--noconftest", f"--rootdir={answers_suite().parent}"])
        finally:
            del os.environ["OPTEST_ANSWERS"]
    stored, verdicts = results.read(out), []
    for name, task in tasks.items():
        own = [record for record in stored.records if record.case == name]
        broken = [item.message for item in stored.broken if item.case.endswith(f"[{name}]")]
        unfinished = [
            x.message or x.status
            for x in stored.tests.values()
            if x.name.endswith(f"[{name}]") and x.status != "passed"
        ]
        found = verification(own)
        if broken or (found and unfinished):
            found = Verification(NOT_JUDGED, [*broken, *unfinished][0])
        verdicts.append(found)
        line = (
            str(found).splitlines()[0][:200]
            + " The problem is weak." * bool(found.weak)
            + " It is for one size only." * bool(found.other_sizes)
        )
        print(_as_json(task, found) if given.json else visible(f"{name}: {line}"))
    return status or int(not all(verdicts))
