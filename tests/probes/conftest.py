import runpy
from types import FunctionType

import numpy as np
import pytest

import optest


@pytest.fixture
def outcome(request):
    """The records of a check that is made from the test's own file, where a script finds its functions."""

    def call(check, *args, **kwargs):
        return check(*args, **kwargs)

    def run(*args, **kwargs):
        try:
            return FunctionType(call.__code__, vars(request.module))(optest.check, *args, **kwargs)
        except optest.CheckError as error:
            return error.records

    return run


@pytest.fixture
def told_apart(outcome):
    """The first failure of a wrong op on some probes. Its correct twin must pass them, and they must have run.

    With None, the twin gives a copy of what a numpy reference does.
    """

    def run(wrong, right, args, probes, **options):
        right = right or (lambda *inputs: np.copy(options["reference"](*inputs)))
        records = optest.check(right, args, probes=[probes], **options)
        failed = [record for record in outcome(wrong, args, probes=[probes], **options) if record.status == "failed"]
        assert failed, "the fault was missed"
        assert any((record.probe, record.status) == (failed[0].probe, "passed") for record in records)
        return failed[0]

    return run


@pytest.fixture
def raw():
    """So many elements of the memory of a tensor or an array, from an offset, as a kernel's pointer reaches them."""

    def view(tensor, count, offset=0):
        array = tensor if isinstance(tensor, np.ndarray) else tensor.detach().numpy()
        if offset < 0:
            array = np.lib.stride_tricks.as_strided(array, (2,), (offset * array.itemsize,))[1:]
        return np.lib.stride_tricks.as_strided(array, (count + max(offset, 0),), (array.itemsize,))[max(offset, 0) :]

    return view


@pytest.fixture
def shows(tmp_path, capsys):
    """Whether a failure's script shows its fault."""

    def run(record):
        assert record.script, record.notes
        (tmp_path / "script.py").write_text(record.script)
        capsys.readouterr()
        runpy.run_path(str(tmp_path / "script.py"))
        return capsys.readouterr().out.endswith("The fault shows.\n")

    return run
