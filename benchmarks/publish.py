"""Write the benchmarks' tables into a page of the docs.

    python benchmarks/publish.py docs/performance.md [WORDS]

A table that follows the comment `<!-- from: COMMAND -->` is replaced by the command's table with the same header.
Each command is run once. With WORDS, only the commands that contain them are.
"""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

TABLE = r"(?:^\|.*\n)+"
MARKED = re.compile(rf"(<!-- from: (?P<command>.*) -->\n)(?P<table>{TABLE})", re.MULTILINE)


def header(table):
    return [cell.strip() for cell in table.splitlines()[0].split("|")]


@cache
def tables_of(command):
    """They are taken from this list as they are used, so two with one header keep their order."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    return re.findall(TABLE, output, re.MULTILINE)


def publish(page, words=""):
    def replaced(found):
        if words not in found["command"]:
            return found[0]
        tables = tables_of(found["command"])
        fitting = [table for table in tables if header(table) == header(found["table"])]
        if not fitting:
            raise SystemExit(f"{found['command']} prints no table with the header {found['table'].splitlines()[0]}")
        tables.remove(fitting[0])
        return found[1] + fitting[0]

    path = Path(page)
    path.write_text(MARKED.sub(replaced, path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    publish(*sys.argv[1:])
