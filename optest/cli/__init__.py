"""The `optest` command."""

from __future__ import annotations

import gc
import io
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import optest
from optest.cli import run, stored, verify
from optest.errors import OptestError
from optest.plugin import options

_STATUSES = "Exit status: 0 all is well; 1 a check failed, crashed or did not run; 2 a wrong call or a broken case."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser, commands = _parsers()
    try:
        # Only a command's own parser can take paths both before and after options.
        own = commands.get(words[0]) if words else None
        split = words.index("--") if "--" in words and words[0] == "run" else len(words)
        given = own.parse_intermixed_args(words[1:split]) if own else parser.parse_args(words)
        given.for_pytest = words[split + 1 :]
    except SystemExit as refusal:
        return int(refusal.code or 0)
    # A command holds a few million objects with no cycles among them, which the collector would search again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        status = given.command(given)
        sys.stdout.flush()
    except OptestError as error:
        print(f"optest: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("optest: interrupted", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        gc.set_threshold(*thresholds)
    return status


def _workers(text: str) -> int | None:
    try:
        return None if text == "auto" else options.whole_number(text)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{error}, or 'auto'") from None


def _parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    parser = ArgumentParser(
        prog="optest", description="Test tensor operators against a float64 reference.", epilog=_STATUSES
    )
    parser.add_argument("--version", action="version", version=f"optest {optest.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: object, text: str, table: dict[str, dict]) -> ArgumentParser:
        command = commands.add_parser(name, help=text, description=text, epilog=_STATUSES, allow_abbrev=False)
        command.set_defaults(command=function)
        for option, keywords in table.items():
            command.add_argument(f"--{option}", **keywords)
        return command

    command = add("run", run.run, "run cases and write their reports", options.ALL)
    command.epilog = f"Whatever follows `--` is passed on to pytest. {_STATUSES}"
    command.add_argument("paths", nargs="*", metavar="PATH", help="a folder, a file, or FILE::Class[::test]")
    command.add_argument("-k", metavar="EXPR", help="run only tests whose names match, as in pytest")
    command.add_argument("-m", metavar="EXPR", help="run only tests whose marks match, as in pytest")
    command.add_argument("-x", "--exitfirst", action="store_true", help="stop after the first test that fails")
    command.add_argument(
        "--lf", "--last-failed", action="store_true", help="run only what failed, or was not reached, in the last run"
    )
    command.add_argument("-v", "--verbose", action="count", default=0, help="name each test as it ends")
    command.add_argument("-q", "--quiet", action="count", default=0, help="show no progress")
    command.add_argument(
        "-n", metavar="N", type=_workers, help="worker processes; 0 is one whose prints are shown (default: auto)"
    )
    command.add_argument(
        "--tx", action="append", metavar="SPEC", help="an xdist worker, such as popen//python=PATH; may be repeated"
    )

    command = add("verify", partial(verify.verify, run=main), "judge generated kernels in KernelBench's format", {})
    command.epilog = "Exit status: 0 right; 1 wrong or not judged; 2 a wrong call or a broken problem."
    command.add_argument("-n", metavar="N", type=_workers, help="worker processes, for folders (default: auto)")
    verify.add_arguments(command)

    command = add("combine", stored.combine, "merge the results of shards or environments", options.JUDGING)
    command.add_argument("folders", nargs="+", metavar="DIR", type=Path)
    command.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="where the merged results and reports go"
    )

    command = add("report", stored.report, "write the reports again from stored results", options.JUDGING)
    command.add_argument("folder", nargs="?", metavar="DIR", type=Path, default=Path(options.DEFAULT_OUT))

    command = add("diff", stored.diff, "list new failures, lost coverage, lost accuracy and fixes", {})
    command.epilog = "Exit status: 0 no regression; 1 a new failure or lost coverage; 2 a wrong call."
    command.add_argument("old", metavar="OLD", type=Path)
    command.add_argument("new", metavar="NEW", type=Path)
    return parser, commands.choices
