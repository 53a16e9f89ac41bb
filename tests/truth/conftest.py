import numpy as np
import pytest

import optest
from optest.truth.expect import Truth


@pytest.fixture
def opaque():
    """Makes a numpy reference that cannot be traced."""

    def hidden(function):
        return lambda *arrays: function(*(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape) for x in arrays))

    return hidden


@pytest.fixture(params=["traced", "opaque"])
def hide(request, opaque):
    return opaque if request.param == "opaque" else lambda function: function


@pytest.fixture(params=["torch", "numpy", "opaque numpy", "none"])
def truth(request, opaque):
    """Each source of truth, given the reference in PyTorch and in numpy."""
    return lambda in_torch, in_numpy: {
        "torch": {"reference": in_torch},
        "numpy": {"reference": in_numpy, "reference_backend": "numpy"},
        "opaque numpy": {"reference": opaque(in_numpy), "reference_backend": "numpy"},
        "none": {},
    }[request.param]


@pytest.fixture
def normal(torch):
    def draw(*shape, dtype="bfloat16", grad=False):
        return torch.randn(shape).to(getattr(torch, dtype)).requires_grad_(grad)

    return draw


@pytest.fixture
def told_apart(failures):
    """The first failure of a wrong op, whose right twin must pass."""

    def run(wrong, right, args, **options):
        optest.check(right, args, **{"probes": False, **options})
        found = failures(wrong, args, **{"probes": False, **options})
        assert found, "the wrong op passed"
        return found[0]

    return run


@pytest.fixture(scope="session")
def allowances():
    """The allowances of a reference's forward or derivative on these arguments, and the standard that they are for."""

    def find(reference, args, order=0, **options):
        found, compared = [], Truth.compared

        def watched(self, asked, backend, actual, standard, is_reverse):
            if asked == order:
                found.append(((self._derivative(order, backend, 1e-7).allowances if order else self.forward), standard))
            return compared(self, asked, backend, actual, standard, is_reverse)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Truth, "compared", watched)
            optest.check(lambda *x: reference(*x), args, reference=reference, order=order, probes=False, **options)
        return found[0]

    return find
