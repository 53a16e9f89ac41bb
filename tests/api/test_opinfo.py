"""A function of one's own against an entry of PyTorch's op database, and the database's own ops."""

import pytest

from optest import OpTest, engine
from optest.api.opinfo import declared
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
