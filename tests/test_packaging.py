"""The wheel installs one top-level name, and carries the catalogue."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_catalogue_from_any_folder(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(tmp_path / "site")
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"optest"}
    assert not [name for name in names if "__pycache__" in name]
    cases = [path.relative_to(ROOT / "cases") for kind in ("py", "toml") for path in ROOT.glob(f"cases/**/*.{kind}")]
    assert {f"optest/catalog/{path.as_posix()}" for path in cases} <= set(names)

    (tmp_path / "elsewhere").mkdir()
    command = ["-m", "optest", "run", "--catalog", "--backend", "numpy", "-k", "TestPowOne", "-n", "1"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, *command], cwd=tmp_path / "elsewhere", env=environment, check=True)
    lines = map(json.loads, (tmp_path / "elsewhere/reports/latest/results.jsonl").read_text().splitlines())
    assert {line["case"] for line in lines if line.get("status") == "passed"} == {"test_pow.TestPowOne"}


def test_the_oldest_environment_pins_every_lower_bound():
    bounds = re.findall(r'"([\w\[\]-]+)>=([\d.]+)', (ROOT / "pyproject.toml").read_text().partition("[project]")[2])
    oldest = (ROOT / "tox.ini").read_text().partition("[testenv:oldest]")[2].partition("\n[")[0]
    pins = {name: Version(version) for name, version in re.findall(r"(\S+)==(\S+)", oldest)}
    assert bounds and {name: pins.get(name) for name, _ in bounds} == {name: Version(low) for name, low in bounds}
