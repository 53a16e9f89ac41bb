"""pytest's own options and settings under `optest run`, where no test sends pytest a report."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from optest.plugin.common import only_lists

# These work from pytest's reports, so they would do nothing: the option's attribute, its flag, and what to use.
_REFUSED = (
    ("xmlpath", "--junitxml", "optest's own --junit-xml, before `--`"),
    ("failedfirst", "--ff", "--lf"),
    ("newfirst", "--nf", "plain pytest"),
    ("stepwise", "--stepwise", "-x --lf"),
    ("durations", "--durations", "plain pytest"),
)


def take_over_options(config: pytest.Config) -> None:
    option = config.option
    for name, flag, remedy in _REFUSED:
        if (value := getattr(option, name, None)) is not None and value is not False:
            raise pytest.UsageError(f"pytest's {flag} has no effect under `optest run`; use {remedy}")
    # pytest would count only the files that cannot be imported, and stop before there is a plan.
    option.optest_most_failures, option.maxfail = option.maxfail or 0, 0
    option.optest_last_failed, option.lf = getattr(option, "lf", False), False
    if only_lists(config):
        option.numprocesses, option.verbose = 0, -1 if option.collectonly else 0


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, Any, Any]:
    config = session.config
    config.addinivalue_line("markers", "filterwarnings(warning): add a warning filter to the given test")
    # They would store what they know of this run, which is nothing, over what they know of the user's last one.
    for name in ("lfplugin", "nfplugin"):
        if plugin := config.pluginmanager.getplugin(name):
            config.pluginmanager.unregister(plugin)
    return (yield)
