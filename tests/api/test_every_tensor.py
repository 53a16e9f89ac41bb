"""A tensor is checked wherever the call holds it, or else is named, and it comes out unchanged."""

import collections
import dataclasses
import subprocess
import sys
import threading
import types
from functools import partial
from operator import attrgetter, itemgetter

import numpy as np
import pytest

import optest
from optest import Float, OpTest, engine, prim
from optest.api import declaration
from optest.results.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:optest.check")
factors = pytest.mark.parametrize("factor", [1, 3])


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: object


class Owner:
    def __init__(self, w):
        self.w, self.rows, self.lock, self.me = w, len(w), threading.Lock(), self
        self.table, self.labels = np.arange(3.0), np.array(["a"])


class Named(dict):
    __getattr__ = dict.__getitem__


def with_attrs(w):
    attrs = pytest.importorskip("attrs")
    return attrs.make_class("Pair", ["w"], frozen=True, slots=True)(w)


W, KEY = attrgetter("w"), itemgetter("w")
CONTAINERS = {
    "dataclass": (Frozen, W, "p.w"),
    "attrs": (with_attrs, W, "p.w"),
    "namespace": (lambda w: types.SimpleNamespace(w=w), W, "p.w"),
    "object": (Owner, attrgetter("me.w"), "p.w"),
    "OrderedDict": (lambda w: collections.OrderedDict(w=w), KEY, "p['w']"),
    "defaultdict": (lambda w: collections.defaultdict(list, w=w), lambda p: [p["w"], p["new"]][0], "p['w']"),
    "UserDict": (lambda w: collections.UserDict(w=w), KEY, "p['w']"),
    "proxy": (lambda w: types.MappingProxyType({"w": w}), KEY, "p['w']"),
    "subclass": (lambda w: Named(w=w), W, "p['w']"),
    "deque": (lambda w: collections.deque([Frozen(w)], 2), lambda p: p[0].w, "p[0].w"),
}
containers = pytest.mark.parametrize(("pack", "unpack", "name"), CONTAINERS.values(), ids=CONTAINERS)


def wrong_names(records):
    return {record.worst["name"] if record.worst else record.message for record in records if record.status == "failed"}


def unjudged(records):
    return " ".join({note for record in records for note in record.notes if note.startswith("not judged")})


@pytest.fixture
def x(torch):
    return torch.randn(3, 4, requires_grad=True)


@pytest.fixture
def w(torch):
    return torch.randn(4, requires_grad=True)


@pytest.fixture
def scale(custom, torch):
    """A product whose gradient of the weight is multiplied by a factor."""
    return lambda factor: custom(torch.mul, lambda dy, x, w: (dy * w, factor * (dy * x).sum(0)))


@containers
@factors
def test_a_weight_in_a_container_is_judged(outcome, scale, x, w, pack, unpack, name, factor):
    op = scale(factor)
    records = outcome(lambda x, p: op(x, unpack(p)), (x, pack(w)), reference=lambda x, p: x * unpack(p), probes=False)
    assert wrong_names(records) == ({name} if factor != 1 else set()) and not unjudged(records)


@containers
def test_a_write_to_a_container_fails_unless_it_is_declared(torch, failures, pack, unpack, name):
    def writes(x, p):
        unpack(p).add_(1)
        return 2 * x

    args, options = (torch.randn(3), pack(torch.zeros(4))), {"reference": lambda x, p: x + x, "order": 0}
    assert [record.symptom for record in failures(writes, args, probes=False, **options)] == ["mutation"]
    assert not failures(writes, args, probes=False, mutates="p", **options)
    assert not unpack(args[1]).any()


def test_what_an_object_derives_from_its_tensor_stays_true(torch, x, w):
    class Packed:
        def __init__(self, w):
            self.w, self.halved = w, w / 2

    args = x, Packed(w.detach())
    assert optest.check(lambda x, p: x * p.halved * 2, args, reference=lambda x, p: x * p.w, probes="all")


def _by_global(op, w):
    return eval("lambda x: op(x, w)", {"op": op, "w": w, "__name__": "kernels"})


class Layer:
    def __init__(self, op, w):
        self.op, self.w = op, w

    def __call__(self, x):
        return self.op(x, self.w)


CAPTURES = {
    "closure": lambda op, w: lambda x: op(x, w),
    "default": lambda op, w: lambda x, w=w: op(x, w),
    "global": _by_global,
    "partial": lambda op, w: partial(lambda x, w: op(x, w), w=w),
    "object": Layer,
    "method": lambda op, w: Layer(op, w).__call__,
}
captures = pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)


@captures
@factors
@pytest.mark.parametrize("reference", ["same", "copy", "none"])
def test_a_captured_weight_is_judged(torch, outcome, scale, x, w, capture, reference, factor):
    theirs = w if reference == "same" else w.detach().clone()
    given = None if reference == "none" else lambda x: x * theirs
    records = outcome(capture(scale(factor), w), x, reference=given, probes=False)
    assert wrong_names(records) == ({"w"} if factor != 1 else set()) and not unjudged(records)
    assert w.grad is None


def test_a_captured_weight_that_the_function_detaches_fails_against_a_reference_that_does_not(outcome, x, w):
    assert wrong_names(outcome(lambda x: x * w.detach(), x, reference=lambda x: x * w, probes=False)) == {"w"}
    records = optest.check(lambda x: x * w.detach(), x, reference=lambda x: w.detach() * x, probes=False)
    assert "the gradient of w" in unjudged(records)


@factors
def test_a_captured_weight_is_judged_though_the_arguments_are_integers(torch, outcome, tamper, w, factor):
    change = tamper(lambda gradient, _: factor * gradient)
    records = outcome(lambda at: change(w)[at], torch.tensor([1, 3, 1]), reference=lambda at: w[at], probes=False)
    assert wrong_names(records) == ({"w"} if factor != 1 else set()) and any(record.order for record in records)


def test_a_run_names_a_weight_that_was_not_judged(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import numpy as np, optest\n"
        "class Weights: w = np.arange(1.0, 4.0)\n"
        "def test_it():\n"
        "    optest.check(lambda x: x * Weights.w, np.ones(3), reference=lambda x: Weights.w * x, probes=False)\n"
    )
    command = [sys.executable, "-m", "optest", "run", "-n", "1", "test_it.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "not judged: the gradient of Weights.w" in done.stdout, done.stdout


def test_a_weight_that_cannot_be_replaced_is_named(torch, x, w):
    class Weights:
        scale = w

    class Heir(Weights):
        pass

    getter = iter(lambda: w, None)
    for function, name in (
        (lambda x: x * Weights.scale, "Weights.scale"),
        (lambda x: x * Heir.scale, "Heir.scale"),
        (lambda x: x * next(getter), "by itself"),
    ):
        with pytest.warns(UserWarning, match=f"not judged: the gradient of .*{name}"):
            assert name in unjudged(optest.check(function, x, reference=lambda x: w * x, probes=False))
    constant = w.detach()
    assert not unjudged(optest.check(lambda x: x * constant, x, reference=lambda x: w * x, probes=False))


def test_a_function_without_float64_still_passes_and_has_its_weight_named(torch, x, w):
    def single(x):
        assert x.dtype == torch.float32
        return x * w

    values = w.detach().numpy()
    records = optest.check(single, x, reference=lambda x: x * values, reference_backend="numpy", probes=False)
    assert "the gradient of w" in unjudged(records)


def test_further_routes_name_the_captured_weight(x, w):
    records = optest.check(lambda x: x * w, x, reference=lambda x: w * x, routes=["vmap"], probes=False)
    assert {record.route for record in records if unjudged([record])} == {"vmap"}


def test_captured_tensors_and_their_gradients_are_put_back(torch, custom, outcome, x, w):
    scratch, table = torch.zeros(1).expand(3), np.zeros(2)
    w.grad, before = torch.ones(4), w.detach().clone()

    def backward(dy, x):
        w.grad += 1
        w.data.mul_(2)
        scratch[0], table[0] = 5, 5
        return dy

    op = custom(torch.clone, backward)
    outcome(op, x, reference=lambda x: x + 0, probes=False)
    assert torch.equal(w, before) and (w.grad == 1).all() and not scratch.any() and not table.any()


@factors
@pytest.mark.parametrize("how", ["forward", "closure", "argument"])
def test_a_module_is_judged_wherever_it_is_and_left_alone(torch, outcome, tamper, x, how, factor):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.gain = torch.nn.BatchNorm1d(4), torch.nn.Parameter(torch.ones(4))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls = self.calls + 1
            return self.norm(x) * change(self.gain)

    change, block = tamper(lambda gradient, _: factor * gradient), Block()
    before = {name: value.clone() for name, value in block.state_dict().items()}
    function, args, name = {
        "forward": (block.forward, x, "gain"),
        "closure": (lambda x: block(x), x.detach(), "block.gain"),
        "argument": (lambda m, x: m(x), (block, x), "m.gain"),
    }[how]
    records = outcome(function, args, probes=["round_numbers"])
    assert wrong_names(records) == ({name} if factor != 1 else set()) and not unjudged(records)
    assert all(torch.equal(value, before[key]) for key, value in block.state_dict().items())
    assert all(each.grad is None for each in block.parameters())


@factors
def test_a_weight_among_a_cases_attrs_is_judged(scale, w, factor):
    op = scale(factor)

    class Scale(OpTest, abstract=True):
        op_type, inputs, attrs, dtypes = "scale", {"x": Float((3, 4))}, {"p": Frozen(w)}, ("float32",)
        python_api, reference_backend = {"torch": lambda x, p: op(x, p.w)}, "torch"

        def reference(self, x, p):
            return x * p.w

    (case,) = declaration.read(Scale(), "scale")
    assert wrong_names(engine.run(case, Options(probes=("base",)))) == ({"p.w"} if factor != 1 else set())


@factors
@pytest.mark.parametrize("how", ["container", "closure", "forward"])
def test_paddle(outcome, how, factor):
    paddle = pytest.importorskip("paddle")

    class Scale(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, dy):
            x, w = ctx.saved_tensor()
            return None if x.stop_gradient else dy * w, None if w.stop_gradient else factor * (dy * x).sum(0)

    class Block(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.w = self.create_parameter([4], dtype="float64")
            self.register_buffer("calls", paddle.zeros([1], "float64"))

        def forward(self, x):
            self.calls.add_(paddle.ones_like(self.calls))
            return Scale.apply(x, self.w)

    block, x = Block(), paddle.to_tensor(np.linspace(-1, 2, 12).reshape(3, 4), stop_gradient=False)
    w = block.w
    function, args, name = {
        "container": (lambda x, p: Scale.apply(x, p.w), (x, Frozen(w)), "p.w"),
        "closure": (lambda x: Scale.apply(x, w), x, "w"),
        "forward": (block.forward, x, "w"),
    }[how]
    records = outcome(function, args, probes=False)
    assert wrong_names(records) == ({name} if factor != 1 else set()) and not unjudged(records)
    assert w.grad is None and not block.calls.numpy().any()


@factors
@pytest.mark.parametrize("how", ["container", "closure", "equinox", "linen", "nnx"])
def test_jax(outcome, how, factor):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    change = jax.custom_vjp(lambda w: w)
    change.defvjp(lambda w: (w, None), lambda _, gradient: (factor * gradient,))
    args, w = jnp.linspace(-1, 2, 12).reshape(3, 4), jnp.linspace(1, 2, 4)
    if how == "container":
        function, args = lambda x, p: x * change(p.w), (args, Frozen(w))
    elif how == "closure":
        function = CAPTURES["closure"](lambda x, w: x * change(w), w)
    elif how == "equinox":

        class Scale(pytest.importorskip("equinox").Module):
            w: object

            def __call__(self, x):
                return x * change(self.w)

        function = Scale(w)
    elif how == "linen":

        class Scale(pytest.importorskip("flax.linen").Module):
            def __call__(self, x):
                return x * change(self.get_variable("params", "w"))

        function = partial(Scale().apply, {"params": {"w": w}})
    else:
        nnx = pytest.importorskip("flax.nnx")

        class Scale(nnx.Module):
            def __init__(self):
                self.w, self.calls = nnx.Param(jnp.linspace(1, 2, 4)), nnx.Variable(jnp.zeros((), "int32"))

            def __call__(self, x):
                self.calls[...] += 1
                return x * change(self.w[...])

        function = Scale()
    records = outcome(function, args, probes=False)
    assert ["w" in name for name in wrong_names(records)] == [True] * (factor != 1) and not unjudged(records)
    assert how != "nnx" or function.calls[...] == 0


def test_an_array_inside_a_jitted_function_is_named():
    jax = pytest.importorskip("jax")
    w = jax.numpy.linspace(1, 2, 4)
    assert "the gradient of w" in unjudged(optest.check(jax.jit(lambda x: x * w), w + 1, probes=False))


@factors
@pytest.mark.parametrize("how", ["container", "closure"])
def test_numpy(outcome, how, factor):
    op = prim.Op("scale")
    op.kernel(lambda x, w: x * w)
    op.grad.kernel(lambda x, w, out_grad: {"x": out_grad * w, "w": factor * out_grad * x})
    x, w = np.linspace(-1, 2, 4), np.linspace(1, 2, 4)
    if how == "container":
        records = outcome(lambda x, p: op(x, p.w), (x, Frozen(w)), reference=lambda x, p: x * p.w, probes=False)
    else:
        records = outcome(lambda x: op(x, w), x, reference=lambda x: x * w, probes=False)
    assert [name[-1] for name in wrong_names(records)] == ["w"] * (factor != 1)
