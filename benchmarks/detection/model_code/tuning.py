"""Faults in the use of Triton's autotuner. The tuner is Triton's own, and the kernel behind it is PyTorch code."""

from functools import cached_property

import torch

from benchmarks.detection.model_code.op import Op

_TUNED = []


class Launcher:
    """What the tuner needs of a compiled kernel. Every kernel here takes an input and an output."""

    def __init__(self, function):
        self.fn, self.arg_names = function, ["x", "out", "SIZE"]

    def run(self, x, out, SIZE, **_):
        self.fn(x, out, SIZE)


class Tuned:
    """The first config that is not pruned wins, since all take the same time."""

    def __init__(self, kernel, sizes, **options):
        self.kernel, self.sizes, self.options = kernel, sizes, options
        _TUNED.append(self)

    @cached_property
    def tuner(self):
        import triton

        def clock(call, quantiles):
            call()
            return [1.0] * len(quantiles)

        configs = [triton.Config({"SIZE": size}) for size in self.sizes]
        return triton.autotune(configs, key=[], do_bench=clock, **self.options)(Launcher(self.kernel))

    def __call__(self, x):
        self.tuner[(1,)](x, out := x.clone())
        return out


def tuned(name, function, reference):
    def draw():
        # Each tool starts with an empty cache, as in a process of its own.
        for each in _TUNED:
            vars(each).pop("tuner", None)
        return [torch.randn(24, 6)]

    return Op(name, draw, function, reference, order=0)


def double(x, out, block):
    out.copy_(2 * x)


def double_on_a_fixed_grid(x, out, block):
    covered = -(-len(x) // 32) * block
    out[:covered] = 2 * x[:covered]


def double_in_place(x, out, block):
    out.mul_(2)


def double_in_one_block(x, out, block):
    out[:block] = 2 * x[:block]


def large_enough(configs, arguments, **_):
    return [config for config in configs if config.kwargs["SIZE"] >= len(arguments["x"])]


def add_row_sums(x, out, splits):
    out.copy_(x + sum(part.sum(1, keepdim=True) for part in x.tensor_split(splits, 1)))


def add_row_sums_with_an_epilogue_each(x, out, splits):
    out.copy_(sum(x + part.sum(1, keepdim=True) for part in x.tensor_split(splits, 1)))


doubling = tuned("tuned doubling", Tuned(double, (32, 16, 64)), lambda x: 2 * x)
split = tuned("tuned split sum", Tuned(add_row_sums, (1, 2)), lambda x: x + x.sum(1, keepdim=True))

TUNING = [
    doubling.fault("the grid assumes the winner's block", Tuned(double_on_a_fixed_grid, (32, 16, 64))),
    doubling.fault("a kernel that works in place lacks restore_value", Tuned(double_in_place, (32, 16, 64))),
    doubling.fault(
        "configs are pruned by a size that the key lacks",
        Tuned(double_in_one_block, (32, 256, 2**17), prune_configs_by={"early_config_prune": large_enough}),
    ),
    split.fault("each split adds the residual", Tuned(add_row_sums_with_an_epilogue_each, (1, 2))),
]
