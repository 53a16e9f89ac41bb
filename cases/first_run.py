"""A first run that needs no framework: the founding ops on the built-in engine, with their composite rules."""

from .founding import test_along_axis, test_dot, test_gather_nd, test_p_norm, test_pow


def built_in(case):
    changes = {"python_api": {"numpy": case.python_api["numpy"]}, "dtypes": ("float64", "bfloat16"), "routes": ()}
    return type(case.__name__, (case,), {**changes, "grad_order": 2, "__module__": __name__})


TestPNorm = built_in(test_p_norm.TestPNorm)
TestDot = built_in(test_dot.TestDot)
TestPow = built_in(test_pow.TestPow)
TestGatherNd = built_in(test_gather_nd.TestGatherNd)
TestTakeAlongAxis = built_in(test_along_axis.TestTakeAlongAxis)
TestPutAlongAxis = built_in(test_along_axis.TestPutAlongAxis)
