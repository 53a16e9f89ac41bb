"""TF32, and routes that a release of a framework has taken away."""

import numpy as np
import pytest

import optest
from optest import CaseError, CheckError, Float, OpTest, Tolerance, backends

TF32 = Tolerance(tf32=True, reason="as in training")
SPECS = (Float((8, 64), dtype="float32"), Float((64, 8), dtype="float32"))


def uses_tf32(name, module):
    if name == "jax":
        return module.config.jax_default_matmul_precision != "highest"
    if name == "torch":
        return module.backends.cudnn.allow_tf32 or module.backends.cuda.matmul.allow_tf32
    return module.base.core.get_cudnn_switch()


def check_product(function, backend="numpy", specs=SPECS, **options):
    options |= {"reference": np.matmul, "reference_backend": "numpy", "order": 0, "probes": False}
    return optest.check(function, specs, backend=backend, **options)


@pytest.mark.parametrize("name", ["torch", "jax", "paddle"])
def test_tf32_is_off_unless_it_is_asked_for(name, monkeypatch):
    module, seen, switch = pytest.importorskip(name), [], [True]
    if name == "paddle":  # Only its builds for a GPU have the switch.
        from optest.backends.paddle_backend import private

        monkeypatch.setattr(private, "need", private.need.__wrapped__)
        monkeypatch.setattr(module.base.core, "get_cudnn_switch", lambda: switch[-1], raising=False)
        monkeypatch.setattr(module.base.core, "set_cudnn_switch", switch.append, raising=False)

    def product(x, y):
        seen.append(uses_tf32(name, module))
        return x @ y

    check_product(product, name)
    assert set(seen) == {False}
    check_product(product, name, tolerance=TF32)
    assert seen[-1] and uses_tf32(name, module)


def test_the_policy_of_tf32_fits_it_and_nothing_coarser():
    def product(bits):
        def shortened(x):
            fraction, exponent = np.frexp(x)
            return np.ldexp(np.round(fraction * 2**bits) / 2**bits, exponent).astype(x.dtype)

        return lambda x, y: shortened(np.asarray(x)) @ shortened(np.asarray(y))

    (record,) = check_product(product(11), tolerance=TF32)
    assert record.overrides[0]["reason"] == "as in training"
    doubles = (Float((8, 64)), Float((64, 8)))
    for bits, options in ((11, {}), (6, {"tolerance": TF32}), (11, {"tolerance": TF32, "specs": doubles})):
        with pytest.raises(CheckError):
            check_product(product(bits), **options)
    with pytest.raises(CaseError, match="leave out probe"):
        check_product(np.matmul, tolerance=Tolerance(tf32=True, probe="zeros", reason="in part"))


def test_a_record_from_an_accelerator_says_that_tf32_was_off(monkeypatch):
    monkeypatch.setattr(backends.for_run("numpy", "cpu"), "device", "cuda:1")
    assert "TF32 was off, so this is true float32" in check_product(np.matmul)[0].notes


def test_a_private_part_that_has_changed_costs_only_the_route_that_needs_it(monkeypatch):
    jax = pytest.importorskip("jax")
    from optest import engine
    from optest.api import declaration
    from optest.backends.jax_backend import private
    from optest.results.options import Options

    class Softplus(OpTest, abstract=True):
        op_type = "softplus"
        python_api = {"jax": jax.nn.softplus}
        inputs = {"x": Float((3,))}
        dtypes = ("float64",)
        check_prim = True

        def reference(self, x):
            return np.logaddexp(0, x)

    monkeypatch.setattr(private, "_CUSTOM_RULES", None)
    (case,) = declaration.read(Softplus(), "softplus")
    records = engine.run(case, Options(probes=("base",)))
    found = {record.route: record for record in records if record.order}
    assert (found["kernel"].status, found["composite"].status) == ("passed", "unsupported")
    assert "optest's own code" in found["composite"].message and jax.__version__ in found["composite"].message
