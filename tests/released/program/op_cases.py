"""Every attribute of a case and every input spec, on an op of the user's own and on built-in ones."""

import numpy as np

from optest import Bool, Built, Float, Index, Int, OpTest, lazy_import, prim

absent = lazy_import("a_framework_that_is_not_installed")
math = lazy_import("math")

cube = prim.Op("cube")


@cube.check
def _(factor):
    if factor == 0:
        raise prim.OpError("cube: factor must not be 0")


@cube.kernel
def _(x, factor=1.0):
    return factor * x * x * x


@cube.composite
def _(x, factor):
    return factor * prim.pow(x, 3)


@cube.grad.kernel
def _(x, out_grad, factor):
    return {"x": 3 * factor * x * x * out_grad}


@cube.grad.composite
def _(x, out_grad, factor, wanted):
    return dict.fromkeys(wanted, 3 * factor * x**2 * out_grad)


@cube.grad.grad.kernel
def _(x, out_grad, x_grad_grad, factor):
    return {"x": 6 * factor * x * out_grad * x_grad_grad, "out_grad": 3 * factor * x * x * x_grad_grad}


class Cubing(OpTest, abstract=True):
    op_type = "cube"
    python_api = {"numpy": cube}
    inputs = {"x": Float((2, 3), low=-3.0, high=3.0)}
    attrs = {"factor": 0.5}
    dtypes = ("float64",)

    def reference(self, x, factor):
        return factor * np.power(x, 3)


class TestCube(Cubing):
    dtypes = ("float64", np.float32)
    grad_order = 2
    check_prim = True


class TestCubeWithUnknownSizes(Cubing):
    check_prim = True
    dynamic_shapes = [{"x": (None, "columns")}]


class TestCubeWithKeptGradient(Cubing):
    check_prim = True
    prim_blacklist = ("cube_grad",)


class TestCubeWithOwnComposite(Cubing):
    check_prim = True
    composite_api = {"numpy": lambda x, factor: x * (x * x) * factor}


class TestCubeElsewhere(Cubing):
    python_api = {"complex_step": lambda x, factor: x * x * x * factor, "absent": lambda x, factor: absent.cube(x)}
    grad_order = 2


class TestTake(OpTest):
    op_type = "take_along_axis"
    python_api = {"numpy": prim.take_along_axis}
    inputs = {"x": Float((2, 3), distinct=True), "index": Index((2, 4), into="x", axis=1, negative=True)}
    attrs = {"axis": 1}
    dtypes = ("bf16",)

    def reference(self, x, index, axis):
        return x[np.arange(len(x))[:, None], index]


class TestBlend(OpTest):
    """The gradient of `weight` is cut off, so it passes only in `no_grad_set`."""

    op_type = "blend"
    python_api = {"numpy": lambda x, weight, mask: prim.where(mask, x * prim.stop_gradient(weight), x)}
    inputs = {"x": Float((4,), -2.0, 2.0), "weight": np.array([0.5, 1.5, -2.0, 3.0]), "mask": Bool((4,))}
    dtypes = ("float64",)
    no_grad_set = {"weight"}

    def reference(self, x, weight, mask):
        return x * (1 + mask * (weight - 1))


class TestBuckets(OpTest):
    """The second output has a dtype that is not the one under test."""

    op_type = "buckets"
    python_api = {"numpy": lambda edges, x: (np.searchsorted(edges, x), (x * 2).astype(np.float32))}
    inputs = {"edges": Built((5,), lambda rng, shape: np.sort(rng.uniform(-4, 4, shape))), "x": Int((3,), -5, 5)}
    dtypes = ("float64",)
    out_dtypes = (None, "float32")
    grad_order = 0

    def reference(self, edges, x):
        return (edges[:, None] < x).sum(0), x + x + 0.0


class TestSumOfList(OpTest):
    op_type = "sum_of_list"
    python_api = {"numpy": lambda xs: xs[0] + xs[1]}
    inputs = {"xs": [Float((3,), -2.0, 2.0), Float((3,), -2.0, 2.0, nonzero=True)]}
    dtypes = ("complex128", "int32")

    def reference(self, xs):
        return np.sum(np.stack(xs), 0)


class TestNegationInPlace(OpTest):
    op_type = "negate_"
    python_api = {"numpy": lambda x: np.negative(x, out=x)}
    inputs = {"x": Float((4,))}
    dtypes = ("float64",)
    grad_order = 0
    skip_probes = {"unchanged": "the op works in place", "layouts": "it writes to its input"}

    def reference(self, x):
        return 0 - x


class TestDotByHand(OpTest):
    def setUp(self):
        self.op_type = "dot"
        self.python_api = {"numpy": prim.dot}
        self.inputs = {"x": Float((4,), -2.0, 2.0), "y": Float((4,), -2.0, 2.0)}
        self.dtypes = ("float64",)

    def reference(self, x, y):
        return np.array(math.fsum(x * y))

    def test_output(self):
        self.check_output(check_prim=False)

    def test_gradient_of_x(self):
        self.check_grad(["x"], "out", check_prim=True)

    def test_second_gradient_of_y(self):
        self.check_grad(no_grad_set={"x"}, order=2)
