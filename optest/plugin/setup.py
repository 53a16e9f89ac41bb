"""What a run was asked for: its options, checked and joined with `[tool.optest]`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from optest.errors import UsageError, suggest
from optest.plugin import options
from optest.plugin.common import catalog, opinfo_suite
from optest.report import folder, junit
from optest.report.gates import Gates
from optest.results.options import Options
from optest.results.records import ROUTES

_KEY = pytest.StashKey["Setup"]()
_RERUN = "reports/rerun"


@dataclass(frozen=True)
class Setup:
    """The same in the controller and in every worker."""

    settings: Options
    gates: Gates
    out: Path
    junit_xml: Path | None
    shard: tuple[int, int] | None
    # Zero is no limit.
    timeout: float
    standalone: bool
    # The ready-made sets of cases that were asked for.
    suites: tuple[str, ...]

    @staticmethod
    def of(config: pytest.Config) -> Setup:
        if _KEY not in config.stash:
            with as_pytest_error():
                config.stash[_KEY] = _read(config)
        return config.stash[_KEY]

    def discard_junit(self) -> None:
        if self.junit_xml:
            with as_pytest_error():
                folder.check(self.out, self.junit_xml)
                junit.discard(self.junit_xml)


@contextmanager
def as_pytest_error() -> Iterator[None]:
    """pytest shows its own usage errors as one line, and any other as a fault of pytest."""
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _read(config: pytest.Config) -> Setup:
    from optest.results import config as project  # Slow to import, so it waits until the workers have been started.

    option, here = config.option, config.invocation_params.dir
    given = [text for text in option.file_or_dir if text not in (str(catalog()), str(opinfo_suite()))]
    stored = project.load(here / given[0].partition("::")[0] if given else here)
    backends = _backends(option.optest_backend or [], hasattr(config, "workerinput") or not getattr(option, "tx", None))
    out = here / (option.optest_out or options.DEFAULT_OUT)
    switches = [f"--{x}" for x in (*options.PADDLE, "gradcheck") if getattr(option, f"optest_{x.replace('-', '_')}")]
    settings = Options(
        seed=option.optest_seed or 0,
        device=option.optest_device or "cpu",
        backends=backends,
        dtypes=_dtypes(option.optest_dtype or []),
        routes=_routes(option.optest_route or []),
        probes=_probes(option.optest_probe or []),
        all_probes=option.optest_all_probes,
        shrink=not option.optest_no_shrink,
        strength=option.optest_strength,
        max_elements=option.optest_max_elements,
        known_faults=(*(here / name for name in option.optest_known_faults or []), *stored.known_faults),
        paddle_extra=option.optest_paddle_compat_extra,
        scripts=out / folder.SCRIPTS,
        # A rerun leaves the report that named it as it is.
        rerun_options=(*switches, "--out", _RERUN + "-2" * (out.resolve() == (here / _RERUN).resolve())),
    )
    timeouts = (option.optest_timeout, stored.timeout, options.DEFAULT_TIMEOUT)
    suites = {
        "catalog": option.optest_catalog or str(catalog()) in option.file_or_dir,
        "opinfo": option.optest_opinfo or str(opinfo_suite()) in option.file_or_dir,
        "paddle": option.optest_paddle_compat or option.optest_paddle_compat_extra,
    }
    return Setup(
        settings=settings,
        gates=Gates.of(
            option.optest_fail_under, option.optest_ignore_gaps, option.optest_require, stored, option.optest_show_gaps
        ),
        out=out,
        junit_xml=here / option.optest_junit_xml if option.optest_junit_xml else None,
        shard=options.split_shard(option.optest_shard) if option.optest_shard else None,
        timeout=next(timeout for timeout in timeouts if timeout is not None),
        standalone=bool(option.optest_standalone),
        suites=tuple(name for name, asked in suites.items() if asked),
    )


def _words(values: list[str]) -> tuple[str, ...]:
    """`--dtype a,b` is `--dtype a --dtype b`."""
    return tuple(dict.fromkeys(word.strip() for value in values for word in value.split(",")))


def _routes(values: list[str]) -> tuple[str, ...]:
    for name in _words(values):
        if name not in ROUTES:
            raise UsageError(f"unknown route {name!r}; {suggest(name, ROUTES)}")
    return _words(values)


# The imports below need numpy, which a controller can otherwise do without.


def _backends(values: list[str], runs_here: bool) -> tuple[str, ...]:
    """A worker may be another interpreter, with other backends, so only a process that runs checks can tell."""
    names = _words([value.lower() for value in values])
    if names and runs_here:
        from optest import backends
        from optest.errors import BackendMissing

        for name in names:
            if name not in backends.names():
                raise UsageError(f"unknown backend {name!r}; {suggest(name, backends.names())}")
            if not backends.installed(name):
                try:
                    backends.load(name, "cpu")
                except BackendMissing as error:
                    raise UsageError(f"backend {name!r} was asked for, but {error}") from None
    return names


def _dtypes(values: list[str]) -> tuple[str, ...]:
    if not values:
        return ()
    from optest import dtypes

    return tuple(map(dtypes.canonical, _words(values)))


def _probes(values: list[str]) -> tuple[str, ...]:
    if not values:
        return ()
    from optest.samples import probes

    known = {"base", *probes.GROUPS}
    for name in _words(values):
        if name not in known:
            raise UsageError(f"unknown probe {name!r}; {suggest(name, known)}")
    return tuple(dict.fromkeys(probe for name in _words(values) for probe in probes.GROUPS.get(name, [name])))
