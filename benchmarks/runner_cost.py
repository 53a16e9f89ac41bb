"""What the runner costs: python benchmarks/runner_cost.py [OPTION OF `optest run` ...]

Times an unrelated pytest run with and without the plugin, and the built-in catalogue on one worker and on two. Further
options go to the catalogue's runs. It needs two idle cores, and exits with 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 15
MOST_PLUGIN_SECONDS = 0.05
LEAST_SPEEDUP = 1.7


def seconds(folder, *arguments):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_unrelated.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
        # In turns, and the best of each, so that other work on the machine weighs on neither.
        rounds = [(seconds(folder, "pytest"), seconds(folder, "pytest", "-p", "no:optest")) for _ in range(ROUNDS)]
        loaded, bare = map(min, zip(*rounds, strict=True))
        print(f"an unrelated pytest run: {bare:.3f} s, and {(loaded - bare) * 1000:+.0f} ms with the plugin")

        run = ("optest", "run", "--catalog", "--backend=numpy", *sys.argv[1:])
        one, two = (seconds(folder, *run, f"-n{workers}") for workers in (1, 2))
        print(f"the catalogue: {one:.1f} s on one worker and {two:.1f} s on two, {one / two:.2f} times faster")
    return int(loaded - bare > MOST_PLUGIN_SECONDS or one / two < LEAST_SPEEDUP)


if __name__ == "__main__":
    sys.exit(main())
