"""What a compiler relies on: the registrations of a custom op, and that the user's own to_static does compile."""

import pytest

import optest


@pytest.fixture
def define(torch, request):
    library = torch.library.Library("compiled_tests", "FRAGMENT")
    name = "".join(filter(str.isalnum, request.node.name))

    def op(kernel, fake=None, key="CPU", tags=()):
        library.define(f"{name}(Tensor x) -> Tensor", tags=tags)
        library.impl(name, kernel, key)
        if fake:
            torch.library.register_fake(f"compiled_tests::{name}", fake, lib=library)
        return lambda x: getattr(torch.ops.compiled_tests, name)(x)

    yield op
    library._destroy()


def doubled(x):
    return 2 * x


@pytest.mark.parametrize("tagged", [False, True])
def test_a_fake_kernel_meets_every_layout_that_a_compiler_may_pass(torch, define, failures, tagged):
    if not hasattr(torch.Tag, "needs_contiguous_strides"):
        pytest.skip("this PyTorch lacks the tag")
    op = define(lambda x: 2 * x.contiguous(), torch.empty_like, tags=(torch.Tag.needs_contiguous_strides,) * tagged)
    found = failures(op, torch.randn(3, 4), reference=doubled, order=0, probes=["registration"])
    assert ["on transposed arguments" in record.message for record in found] == [True] * (not tagged)


def test_a_missing_fake_kernel_fails_only_the_compiled_route(torch, define, outcome):
    records = outcome(define(doubled), torch.randn(3), reference=doubled, order=0, routes=["compiled"])
    (failed,) = [record for record in records if record.status == "failed"]
    assert failed.route == "compiled" and "has no fake kernel" in failed.message
    (noted,) = [record for record in records if record.probe == "registration"]
    assert "cannot be compiled" in noted.notes[0]


@pytest.mark.parametrize("kind", ["unregistered", "eager only", "composite", "inside a Function"])
def test_an_op_that_can_be_compiled_must_register_its_gradient(torch, define, custom, failures, kind):
    fake = None if kind in ("eager only", "composite") else torch.empty_like
    op = define(doubled, fake, "CompositeImplicitAutograd" if kind == "composite" else "CPU")
    op = custom(op, lambda gradient, x: 2 * gradient) if kind == "inside a Function" else op
    found = failures(op, torch.randn(3, requires_grad=True), reference=doubled, probes=["registration"])
    assert ["not registered with autograd" in record.message for record in found] == [True] * (kind == "unregistered")


@pytest.mark.parametrize("symbolic", [False, True])
def test_on_the_compiled_route_a_fake_kernel_must_take_unknown_sizes(torch, define, failures, symbolic):
    op = define(doubled, lambda x: x.new_empty([n for n in x.shape if symbolic or isinstance(n, int)]).view(x.shape))
    found = failures(op, torch.randn(3), reference=doubled, order=0, routes=["compiled"], probes=["registration"])
    assert [(x.route, "unknown sizes" in x.message) for x in found] == [("compiled", True)] * (not symbolic)


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("whole", [True, False])
def test_the_users_own_to_static_never_falls_back_to_eager(outcome, whole, enabled):
    paddle = pytest.importorskip("paddle")
    static, x = paddle.jit.to_static(doubled, full_graph=whole), paddle.ones([3])
    # Unless it must be whole, Paddle finds this graph too small to translate, and remembers that.
    static(x)
    paddle.jit.enable_to_static(enabled)
    try:
        (record,) = outcome(static, x, reference=doubled, order=0, probes=False)
    finally:
        paddle.jit.enable_to_static(True)
    assert (record.symptom, "own to_static" in record.proof) == ("" if enabled else "fallback", enabled)


def test_a_lazily_imported_framework_compiles_as_one_graph(torch, outcome):
    lazy = optest.lazy_import("torch")
    records = outcome(lambda x: lazy.sin(x), torch.randn(3), order=0, routes=["compiled"], probes=False)
    assert [record.status for record in records if record.route == "compiled"] == ["passed"]
