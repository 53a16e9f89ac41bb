"""What the tests of all PyTorch kernels share."""

import torch


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def planted(function, order):
    """The last element is too large: of the first gradient, or else of the result, or else of the first argument."""

    def spoil(tensor):
        tensor[(-1,) * tensor.ndim] += tensor.abs().max() / 4
        return tensor

    def with_fault(first, *others, **keywords):
        if first.requires_grad:
            first = first.clone()
            first.register_hook(lambda gradient: spoil(gradient.clone()))
        result = function(first, *others, **keywords)
        if not order:
            spoil(first if result is None else result)
        return result

    return with_fault
