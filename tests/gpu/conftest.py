import os
import shutil

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

if not shutil.which("nvidia-smi"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def wrong_element():
    """The element that a failed check names, if it is the only wrong one."""

    def find(error):
        (record,) = [record for record in error.records if record.status == "failed"]
        assert record.wrong["count"] == 1, record.message
        return record.order, tuple(record.worst["index"])

    return find
