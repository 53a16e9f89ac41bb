"""Kernels that are right for the example's indices, lengths and masks, and wrong for others."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.detection.model_code.op import Op, normal


def scale_by_expert(x, gains, experts):
    return x * gains.index_select(0, experts)


def scale_within_capacity(x, gains, experts):
    place_in_queue = F.one_hot(experts, len(gains)).cumsum(0).gather(1, experts[:, None])
    return scale_by_expert(x, gains, experts) * (place_in_queue <= 2 * -(-len(x) // len(gains)))


routed = Op(
    "routed gains",
    lambda: [*normal((10, 6), (4, 6))(), torch.tensor([2, 0, 3, 1, 1, 0, 2, 3, 0, 2])],
    scale_by_expert,
    lambda x, gains, experts: x * gains[experts],
    order=0,
)


def grouped_product(x, weights, counts, skips_empty=False):
    groups = [group for group in x.split(counts.tolist()) if len(group) or not skips_empty]
    return torch.cat([group @ weight for group, weight in zip(groups, weights, strict=False)])


grouped = Op(
    "grouped product",
    lambda: [*normal((14, 6), (4, 6, 5))(), torch.tensor([3, 5, 2, 4])],
    grouped_product,
    lambda x, weights, counts: torch.einsum("td,tde->te", x, weights.repeat_interleave(counts, 0)),
    order=0,
)


def sum_prefix(x, lengths):
    return x.where(torch.arange(x.shape[1]) < lengths[:, None], 0).sum(1)


def sum_pages(x, lengths):
    pages, in_last_page = -(-lengths // 4), lengths % 4
    return sum_prefix(x, (pages - 1) * 4 + in_last_page)


def sum_unmasked(x, mask):
    return x.where(mask, 0).sum(1)


paged = Op(
    "sum over pages of 4",
    lambda: [torch.randn(3, 12), torch.tensor([5, 11, 7])],
    sum_prefix,
    lambda x, lengths: (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1),
    order=0,
)
padded = Op(
    "sum without padding",
    lambda: [torch.randn(3, 12), torch.arange(12) < torch.tensor([[5], [11], [7]])],
    sum_unmasked,
    lambda x, mask: (x * mask).sum(1),
    order=0,
)


def pick(x, labels, least=0):
    return x.gather(1, labels.clamp(min=0)[:, None])[:, 0].where(labels >= least, 0)


picked = Op(
    "logit of the label",
    lambda: [torch.randn(6, 20), torch.tensor([7, 13, -100, 2, 18, 5])],
    pick,
    lambda x, labels: -F.nll_loss(x, labels, reduction="none"),
    order=0,
)

NOT_IN_THE_EXAMPLE = "it needs an integer that the example does not hold"

INTEGERS = [
    routed.fault("an expert drops the tokens past twice its share", scale_within_capacity),
    grouped.fault("an empty group does not advance the weights", partial(grouped_product, skips_empty=True)),
    padded.fault("the length is the place of the first padding", lambda x, mask: sum_prefix(x, mask.int().argmin(1))),
    paged.fault("a full last page counts as empty", sum_pages, limit=NOT_IN_THE_EXAMPLE),
    picked.fault("label 0 counts as ignored", partial(pick, least=1), limit=NOT_IN_THE_EXAMPLE),
]
