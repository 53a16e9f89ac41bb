"""The first release's catalogue, under its own code and under this checkout's.

    python benchmarks/first_release.py BACKEND [OPTION OF `optest run` ...]

Both run the probes that the release has. It needs the repository's history.
"""

import io
import os
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from optest.results import file

RELEASE = "4b40883"
CHECKOUT = Path(__file__).parent.parent


def python(code, folder, *arguments):
    """What it prints with the package in the folder `code`, and the CPU time of all its processes."""
    environment = {**os.environ, "PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Either may find faults that the release has not recorded.
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(backend, *options):
    with tempfile.TemporaryDirectory() as temporary:
        release, project = Path(temporary, "release"), Path(temporary, "project")
        archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        shutil.copytree(release / "cases", project / "cases")
        names, _ = python(release, project, "-c", "from optest.probes import NAMES; print(*NAMES)")
        probes = [f"--probe={name}" for name in names.split()]
        times = []
        for name, code in {"the release": release, "this checkout": CHECKOUT}.items():
            run = ("run", "cases", f"--backend={backend}", "-n1", f"--out={name}", *probes, *options)
            times.append(python(code, project, "-m", "optest", *run)[1])
            records = file.read(project / name).records
            print(f"{name}: {times[-1]:.0f} s for {len(records):,} records", flush=True)
        print(f"ratio: {times[1] / times[0]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
