"""What the plugin costs an unrelated pytest run, and what a second worker gains on the catalogue."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

UNRELATED = """import sys

def test_nothing_heavy_is_loaded():
    assert not {"numpy", "torch", "jax", "paddle"} & set(sys.modules)
"""


def _seconds(*arguments, folder):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def report():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_unrelated.py").write_text(UNRELATED)
        pairs = [[_seconds("pytest", *off, folder=folder) for off in ((), ("-p", "no:optest"))] for _ in range(15)]
        with_plugin, without = map(median, zip(*pairs, strict=True))
        print(f"An unrelated pytest run: {with_plugin * 1e3:.0f} ms with the plugin, {without * 1e3:.0f} ms without")
        run = "optest", "run", "--catalog", "--backend", "numpy", "-n"
        one, two = (_seconds(*run, workers, folder=folder) for workers in "12")
        print(f"The built-in catalogue: {one:.0f} s on one worker, {two:.0f} s on two, {one / two:.2f} times faster")
