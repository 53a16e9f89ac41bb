"""The private names of pytest and xdist that the plugin calls. The oldest and newest tox environments try them all."""

from __future__ import annotations

import faulthandler
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import parse_warning_filter
from _pytest.faulthandler import fault_handler_stderr_fd_key
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol


def run_without_reports(item: pytest.Item, nextitem: Any) -> None:
    with _warning_filters(item):
        runtestprotocol(item, log=False, nextitem=nextitem)


@contextmanager
def _warning_filters(item: pytest.Item) -> Iterator[None]:
    """pytest's own plugin for these is off, since it makes the controller import the framework of each warning."""
    filters = [parse_warning_filter(text, escape=True) for text in item.config.option.pythonwarnings or ()]
    marked = (text for mark in item.iter_markers("filterwarnings") for text in mark.args)
    filters += [parse_warning_filter(text, escape=False) for text in marked]
    if not filters:
        yield
        return
    with warnings.catch_warnings():
        for each in filters:
            warnings.filterwarnings(*each)
        yield


def tear_down(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def has_autouse_fixtures(collector: pytest.Collector) -> bool:
    return bool(next(collector.session._fixturemanager._getautousenames(collector), None))


def unittest_errors(item: pytest.Item) -> list[pytest.ExceptionInfo[BaseException]] | None:
    """Where pytest keeps what went wrong in a unittest method."""
    return getattr(item, "_excinfo", None)


def restore_faulthandler(config: pytest.Config) -> None:
    """Have the stack of a crash go where pytest sends it."""
    faulthandler.disable()
    if fault_handler_stderr_fd_key in config.stash:
        faulthandler.enable(config.stash[fault_handler_stderr_fd_key])


def keep_reports_in_worker(config: pytest.Config) -> None:
    plugins = config.pluginmanager
    senders = [plugin for plugin in plugins.get_plugins() if type(plugin).__name__ == "WorkerInteractor"]
    config.hook.pytest_runtest_logreport = plugins.subset_hook_caller("pytest_runtest_logreport", senders)  # type: ignore[attr-defined]


def pytests_junit_file(config: pytest.Config) -> Path | None:
    """None for a link such as /dev/stdout, which pytest writes through."""
    path = Path(config.stash[xml_key].logfile) if xml_key in config.stash else None
    return None if path is None or path.is_symlink() else path


def fail_pytests_junit(config: pytest.Config, message: str) -> None:
    """Add a failed test case to the file of pytest's own `--junitxml`, if that is asked for."""
    if xml_key in config.stash:
        report = pytest.TestReport("optest::verdict", ("optest", None, "verdict"), {}, "failed", message, "call")
        config.stash[xml_key].pytest_runtest_logreport(report)


def worker_pid(node: Any) -> int:
    return node.gateway._rinfo().pid


def forgive_crash(config: pytest.Config) -> None:
    """Keep one death out of the count at which xdist gives up."""
    config.pluginmanager.getplugin("dsession")._failed_nodes_count -= 1


def set_import_path_of_next_worker(path: list[str]) -> None:
    from xdist.plugin import _sys_path

    _sys_path[:] = path
