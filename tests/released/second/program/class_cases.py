from kernels import square

from optest import Float, OpTest, Raises, Size, prim


class Square(OpTest, abstract=True):
    op_type = "square"
    inputs = {"x": Float((3, Size(4, min=2, multiple=2)))}
    dtypes = ("float64",)

    def reference(self, x):
        return x * x


class TestStrict(Square):
    python_api = {"numpy": square(strict=True)}
    errors = [Raises(ValueError, inputs={"x": Float((2, 2, 2, 2))}, match="above 3")]
    extra_probes = ("extremes",)


class TestLenient(TestStrict):
    op_type = "lenient_square"
    python_api = {"numpy": square()}
    grad_order = 0


class TestSteep(Square):
    op_type = "steep_square"
    python_api = {"numpy": square(slope=lambda x: 2.2 if x.ndim == 1 else 2)}
    inputs = {"x": Float((3, 4))}
    sweep = {"x": [(5,), (2, 3)]}


class TestRough(Square):
    op_type = "rough_square"
    python_api = {"numpy": square(factor=1.0001)}
    grad_order = 0


class TestDotSweep(OpTest):
    op_type = "dot"
    python_api = {"numpy": lambda x, y, scale: scale * prim.dot(x, y)}
    inputs = {"x": Float((6,)), "y": Float((6,))}
    dtypes = ("float64",)
    routes = ("jvp",)
    sweep = {("x", "y"): [((6,), (6,)), ((2, 3), (2, 3))], "scale": [-0.5]}

    def reference(self, x, y, scale):
        return scale * (x * y).sum(-1)
