"""Find the cases, name them, select their tests, and tell the controller the plan."""

from __future__ import annotations

import faulthandler
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import pytest

from optest import backends
from optest.plugin import faults, last_failed, nodes
from optest.plugin.common import Message, asks_for_results, catalog, share_device_memory
from optest.plugin.execution import Execution
from optest.plugin.journal import Job
from optest.plugin.setup import Setup, as_pytest_error
from optest.results import file as results
from optest.results import known
from optest.results.records import Check, split_sweep


@dataclass
class Declared:
    """A case class in a collected file, whether or not any of its tests is selected."""

    cls: type
    path: Path
    name: str
    # Each test method, with its check if it is a generated one.
    methods: dict[str, Check | None]
    # Leading folder names, where another file has a case of the same name.
    prefix: str = ""

    def check(self, method: str) -> Check | None:
        check = self.methods.get(method)
        return check and self.named(check)

    def named(self, check: Check) -> Check:
        return check._replace(case=self.case + split_sweep(check.case)[1])

    @property
    def case(self) -> str:
        return self.prefix + self.name


class Collection:
    """The plugin's part in a process that collects. There is no `send` if the tests are only to be listed."""

    def __init__(
        self, config: pytest.Config, send: Callable[[Message], None] | None, failures: list[pytest.CollectReport]
    ) -> None:
        self.config, self.send, self.failures = config, send, failures
        self.declared: dict[type, Declared] = {}
        self.files: set[Path] = set()
        # Tests that passed every filter, in this shard or another. None if the selection was refused.
        self.wanted: list[pytest.Item] | None = None
        # What the controller has told this worker.
        self.orders: dict[str, Any] = getattr(config, "workerinput", {}).get("optest", {})
        self.execution = Execution(config, send or (lambda message: None))
        if send:
            config.pluginmanager.register(self.execution, "optest-execution")
            config.pluginmanager.register(self.execution.seeding, "optest-seeding")
        if self.orders:
            share_device_memory()

    @property
    def setup(self) -> Setup:
        return Setup.of(self.config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
        if not self.config.option.optest_standalone:
            return None
        file = nodes.CaseFile.from_parent(parent, path=module_path)
        file.fatal = self.orders.get("fatal", {}).get(str(module_path), "")
        return file

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not isinstance(collector, nodes.CaseFile):
            return (yield)
        before = sys.dont_write_bytecode
        sys.dont_write_bytecode = before or (catalog().name == "catalog" and collector.path.is_relative_to(catalog()))
        try:
            with self.execution.journal.importing(collector.path):
                return (yield)
        finally:
            sys.dont_write_bytecode = before
            faulthandler.cancel_dump_traceback_later()
            self.files.add(collector.path)

    def declare(self, collector: pytest.Module | pytest.Class, name: str, cls: type) -> Any:
        """Note a case class. Return what to collect for it, or None to leave that to pytest."""
        home = sys.modules.get(cls.__module__)
        at_home = getattr(home, cls.__name__, None) is cls
        if at_home and (home is not collector.module or name != cls.__name__):
            return []  # Imported, or a second name: it is collected where it is defined.
        if inspect.isabstract(cls) or not getattr(cls, "__test__", True):
            return []
        if prepare := getattr(cls, "_prepare_for_run", None):
            prepare(self.setup.settings.routes)
        methods = _test_methods(cls)
        # A class that a function made is known by the name that it was given here.
        label = (
            f"{collector.path.stem.replace('.', '_')}.{name if '<locals>' in cls.__qualname__ else cls.__qualname__}"
        )
        label = label if at_home or cls.__name__ == name else f"{label.partition('.')[0]}.{name}"
        first = self.declared.setdefault(cls, Declared(cls, collector.path, label, methods))
        if (first.path, first.name) != (collector.path, label):
            return []
        self.files.add(collector.path)
        if self.config.option.optest_standalone and all(methods.values()):
            allowed = [method for method, check in methods.items() if self._allows(check)]
            if nodes.is_plain(collector, cls, allowed):
                return nodes.PlainCase.from_parent(collector, name=name, case=cls, methods=allowed)
        return None

    def _allows(self, check: Check | None) -> bool:
        return check is None or self.setup.settings.selects(check)

    def _owner(self, item: pytest.Item) -> Declared | None:
        return self.declared.get(getattr(item, "cls", object))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        _tell_apart(list(self.declared.values()))
        for item in items:
            if (owner := self._owner(item)) and isinstance(op := getattr(owner.cls, "op_type", None), str):
                item.extra_keyword_matches.add(op)
        result = yield
        self.wanted = [
            item for item in items if not (owner := self._owner(item)) or self._allows(owner.methods.get(item.name))
        ]
        if failed := frozenset(self.orders.get("last_failed", ())):
            self.wanted = [item for item in self.wanted if last_failed.is_among(self._job(item), failed)]
        kept = [item for item in self.wanted if self._in_shard(item)]
        if len(kept) < len(items):
            chosen = set(map(id, kept))
            self.config.hook.pytest_deselected(items=[item for item in items if id(item) not in chosen])
            items[:] = kept
        return result

    def _in_shard(self, item: pytest.Item) -> bool:
        if self.setup.shard is None:
            return True
        index, count = self.setup.shard
        owner = self._owner(item)
        unit = owner.case if owner else f"{item.path.stem}.{getattr(getattr(item, 'cls', None), '__name__', item.name)}"
        return int.from_bytes(_digest(unit)[:8], "big") % count == index - 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.wanted is None or self.send is None:
            return
        if session.testsfailed and not self.orders and not self.config.option.continue_on_collection_errors:
            return  # pytest stops here, before any test.
        tracked = [item for item in session.items if self.setup.standalone or self._owner(item)]
        if not tracked and not self.setup.standalone and not self.setup.shard and not asks_for_results(self.config):
            return  # The cases were left out of a wider pytest run, which should not replace their last results.
        self.execution.jobs = {item: self._job(item) for item in tracked}
        self.execution.bystanders = {item: self._job(item) for item in session.items if item not in self.execution.jobs}
        wanted = [self.execution.jobs.get(item) or self._job(item) for item in self.wanted if self._owner(item)]
        with as_pytest_error():
            plan = "".join(self._plan_lines(wanted))
        self.send(("plan", plan, self._suite(wanted), [item.nodeid for item in tracked], bool(self.failures)))

    def _job(self, item: pytest.Item) -> Job:
        owner = self._owner(item)
        inside = item.nodeid.partition("::")[2]
        if owner is None:
            return Job(item.nodeid, item.nodeid, str(item.path), inside)
        name = f"{owner.case}.{item.name}"
        return Job(item.nodeid, name, str(item.path), inside, owner.case, owner.prefix, owner.check(item.name))

    def _plan_lines(self, wanted: list[Job]) -> Iterator[str]:
        here = {job.name for job in self.execution.jobs.values()}
        anywhere = {job.name for job in wanted}
        plan: list[tuple[Check, bool | None]] = []
        tests = {job.name: "not_run" for job in self.execution.jobs.values() if job.check is None}
        # The ops of hand-written tests that may give fewer records than they could. None stands for any op.
        partial: set[str | None] = set()
        for owner in self.declared.values():
            for method in owner.methods:
                name = f"{owner.case}.{method}"
                if check := owner.check(method):
                    plan.append((check, name in here or (None if name in anywhere else False)))
                    continue
                tests.setdefault(name, "deselected")
                if name not in anywhere or self.setup.settings.dtypes or self.setup.settings.routes:
                    partial.add(getattr(owner.cls, "op_type", None))
        yield from results.plan_lines(plan)
        # Another run may hold the rest of a declaration's checks, and `combine` then judges them together.
        for owner in self.declared.values():
            for what, checks in vars(owner.cls).get("_optest_declared", {}).items():
                if any(f"{owner.case}.{check.test_name}" in here for check in checks):
                    yield results.declared_line(owner.case, what, map(owner.named, checks))
        for name, status in tests.items():
            yield results.line("test", asdict(results.PlainTest(name, status)))
        for report in self.failures:
            yield results.line("broken", asdict(results.Broken(report.nodeid, str(report.longrepr))))

        ops = [(owner.path, getattr(owner.cls, "op_type", None)) for owner in self.declared.values()]
        survey = faults.Survey(self.files, ops, self.config)
        extra = self.setup.settings.known_faults or ()
        folders = {path.parent: path for path, _ in ops}
        entries = {id(entry): entry for path in folders.values() for entry in known.for_case_file(path, extra)}
        known.require_unique(entries.values())
        for entry in entries.values():
            whole = not any(op is None or op in entry.op for op in partial) and survey.has_all_cases(entry)
            yield results.line("fault", {"entry": {**entry.as_json(), "all_cases": whole}})

    def _suite(self, wanted: list[Job]) -> str:
        """A name that the shards of one selection in one environment share."""
        declared = {job.check.backend for job in wanted if job.check} | set(self.setup.settings.backends)
        if not declared:  # Hand-written tests do not say which backends they use.
            declared = set(backends.names())
        present = sorted(name for name in declared if name in backends.names() and backends.installed(name))
        settings = self.setup.settings
        names = "\n".join(
            [settings.device, *sorted((*settings.dtypes, *settings.probes)), *sorted(job.name for job in wanted)]
        )
        return f"{', '.join(present)} ({_digest(names).hex()[:8]})"


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="backslashreplace")).digest()


def _test_methods(cls: type) -> dict[str, Check | None]:
    """In the order of their definition, which for generated tests lets each reuse the work of the one before."""
    found: dict[str, Any] = {}
    for base in cls.__mro__:
        for name, value in vars(base).items():
            if name.startswith("test") and name not in found:
                found[name] = value
    return {name: getattr(value, "optest_check", None) for name, value in found.items() if callable(value)}


def _tell_apart(cases: list[Declared]) -> None:
    """Give cases of the same name as many of their folders' names as it takes."""
    namesakes = defaultdict(list)
    for case in cases:
        namesakes[case.name].append(case)
    for group in namesakes.values():
        depth = 0
        while len({case.prefix for case in group}) < len({case.path.parent for case in group}):
            depth += 1
            for case in group:
                case.prefix = "".join(f"{folder}/" for folder in case.path.parent.parts[-depth:])
