"""A function of one's own against an entry of PyTorch's op database, and the database's own ops."""

from itertools import accumulate

import pytest

from optest import OpTest, engine
from optest.api.opinfo import database, declared, forms
from optest.errors import CaseError
from optest.results.options import Options

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")


def records(name, function, probes=("base", "large", "errors"), **attributes):
    attributes = {"opinfo": name, "python_api": {"torch": function}, "dtypes": ["float32"], **attributes}
    case = declared.read(type("TestMine", (OpTest,), attributes), "TestMine")
    return list(engine.run(case, Options(probes=probes, shrink=False)))


def failed(found):
    return {(record.probe, record.symptom) for record in found if record.status == "failed"}


def test_a_softmax_of_ones_own_passes_only_if_it_is_right_on_every_sample_and_probe():
    found = records("softmax", lambda x, dim: (x - x.logsumexp(dim, keepdim=True)).exp())
    assert not failed(found) and len({record.variant for record in found if record.status == "passed"}) > 3
    assert failed(records("softmax", lambda x, dim: x.softmax(-1))) >= {("base", "value")}
    assert failed(records("softmax", lambda x, dim: x.exp() / x.exp().sum(dim, keepdim=True))) == {
        ("large", "nonfinite")
    }


def softplus(x, beta=1, threshold=20):
    return torch.where(x * beta > threshold, x, torch.logaddexp(x * beta, torch.zeros_like(x)) / beta)


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axes, keepdim=True)
    out = centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()
    return out * (1 if weight is None else weight) + (0 if bias is None else bias)


def cumsum(x, dim, dtype=None):
    return torch.stack(list(accumulate(x.unbind(dim))), dim) if x.ndim else x


def linear(x, weight, bias=None):
    return torch.einsum("...i,oi->...o" if weight.ndim == 2 else "...i,i->...", x, weight) + (
        0 if bias is None else bias
    )


def dropout(x, p=0.5, training=True):
    return x * torch.empty_like(x).bernoulli_(1 - p) / (1 - p or 1) if training and p else x


BY_HAND = {
    "nn.functional.silu": lambda x: x * x.sigmoid(),
    "nn.functional.softplus": softplus,
    "nn.functional.layer_norm": layer_norm,
    "nn.functional.linear": linear,
    "nn.functional.dropout": dropout,
    "log_softmax": lambda x, dim: x - x.logsumexp(dim, keepdim=True),
    "cumsum": cumsum,
    "outer": lambda x, y: x[:, None] * y,
    "lerp": lambda x, y, weight: x * (1 - weight) + y * weight,
    "trace": lambda x: x.diagonal().sum(),
    "linalg.inv": lambda x: torch.linalg.solve(x, torch.eye(x.shape[-1], dtype=x.dtype).expand_as(x)),
    "fft.fftshift": lambda x, dim=None: torch.fft.ifftshift(x.flip(dim or tuple(range(x.ndim))), dim).flip(
        dim or tuple(range(x.ndim))
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_a_correct_op_written_by_hand_passes(name):
    found = records(name, BY_HAND[name], ("base", "large"))
    assert not failed(found) and {record.order for record in found if record.status == "passed"} == {0, 1}


def test_probes_stay_in_the_entrys_domain_and_reach_its_ends():
    seen = []
    records("acos", lambda x: seen.append(x.detach().flatten()) or x.acos(), ("bounds", "large"), grad_order=0)
    assert 0.9999 < torch.cat(seen).abs().max() <= 1


def test_the_entrys_error_inputs_must_raise():
    assert not failed(records("neg", lambda x: -x))
    assert failed(records("neg", lambda x: x * -1)) == {("errors", "no_error")}


def test_a_whole_entry_is_checked_in_place_and_with_out_against_its_numpy_reference():
    found = records("sin", torch.sin, ("base",), _whole_entry=True)
    passed = {(record.variant, record.oracle) for record in found if record.status == "passed" and not record.order}
    assert {("in place", "the entry's numpy reference"), ("out=", "the entry's numpy reference")} < passed


def test_an_integer_result_wraps_around_and_must_still_be_right():
    whole = {"_whole_entry": True, "dtypes": ["int8"]}
    assert not failed(records("addbmm", torch.addbmm, ("base",), **whole))
    off_by_one = records("addbmm", lambda *args, **kwargs: torch.addbmm(*args, **kwargs) + 1, ("base",), **whole)
    assert failed(off_by_one) == {("base", "value")}


def test_a_decomposition_that_draws_other_numbers_is_unsupported_and_one_that_draws_none_is_judged():
    def statuses(name):
        found = records(name, database.find(name).op, ("base",), check_prim=True, grad_order=0)
        return {record.status for record in found if record.route == "composite" and not record.dynamic}

    assert statuses("bernoulli") == {"unsupported"}
    assert statuses("nn.functional.scaled_dot_product_attention") == {"passed"}


def test_an_op_that_creates_a_tensor_does_so_on_the_device():
    ones = forms.on_device(torch.ones, "meta")
    assert ones(2).is_meta and ones(2, device="cpu").is_meta


def test_a_failure_that_pytorch_expects_says_so():
    found = records("as_strided_scatter", torch.as_strided_scatter, ("base",), _whole_entry=True, dtypes=["float64"])
    notes = [note for record in found if record.status == "failed" for note in record.notes]
    assert any("PyTorch's own tests expect a failure" in note for note in notes)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("softmx", {}, "the nearest are 'softmax'"),
        ("gelu", {}, "the nearest are 'nn.functional.gelu'"),
        ("softmax", {"inputs": {}}, "leave inputs out"),
        ("softmax", {"dtypes": ["int64"]}, "has no int64"),
        ("softmax", {"python_api": {"jax": abs}}, "takes PyTorch's tensors"),
    ],
)
def test_a_mistake_is_named(name, changes, words):
    with pytest.raises(CaseError, match=words):
        records(name, torch.softmax, **changes)
