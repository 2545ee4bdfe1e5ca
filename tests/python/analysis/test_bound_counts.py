"""The counts of what PyTorch spells in many ways, against what can be counted by eye."""

import pytest
import torch
from torch.nn import functional

import sunward

ALL = 100 * 100


def counts(model, *shapes):
    return sunward.bound(model, *map(torch.ones, shapes), machine="h100").to_dict()


def set_row(x):
    x[3] = 1
    return x


def add_to_block(x):
    x[2:4, 5:] += 1
    return x[0]


def set_column_of_flat(x):
    x.view(-1)[::10] = 0
    return x.t()


def set_rows_at(x):
    x[torch.tensor([1, 7])] = 2.0
    return x


def twice(x):
    return (y := x * 2), y


def views_of_one_result(x):
    return (y := x * 2).t(), y.view(-1), y[0], y[:, 0].expand(7, -1)


@pytest.mark.parametrize(
    ("model", "read", "written"),
    [
        (lambda x: x.mul_(2), ALL, ALL),
        (lambda x: x.relu_().add_(1).view(-1), ALL, ALL),
        (lambda x: x.t().mul_(2), ALL, ALL),
        (lambda x: x[:3].mul_(2), 300, 300),
        (lambda x: x.mul_(2) + 1, ALL, 2 * ALL),
        (lambda x: x.zero_(), 0, ALL),
        (set_row, 0, 100),
        (add_to_block, 190, 190),
        (set_column_of_flat, 0, 1000),
        (set_rows_at, 0, 200),
        (twice, ALL, ALL),
        (views_of_one_result, ALL, ALL),
        (lambda x: (x * 2).chunk(2), ALL, ALL),
        (lambda x: x.t().contiguous(), ALL, ALL),
    ],
)
def test_what_shares_memory_is_written_once(model, read, written):
    found = counts(model, (100, 100))
    # A scalar or a few positions may be stored beside them.
    assert 4 * read <= found["bytes_read"] <= 4 * read + 20
    assert found["bytes_written"] == 4 * written


def lag(n):
    return torch.arange(n)[:, None] - torch.arange(n)


MASKS = {
    "window": lambda n: (lag(n) >= 0) & (lag(n) < 3),
    "both sides": lambda n: lag(n).abs() <= 2,
    "triangles": lambda n: torch.ones(n, n, dtype=torch.bool).tril().triu(-4),
    "negated": lambda n: ~((lag(n) < 0) | (lag(n).float() > 5)),
    "padding": lambda n: (torch.arange(n) < torch.tensor([[5], [n]]))[:, None, None],
    "blocks": lambda n: torch.arange(n)[:, None] // 4 == torch.arange(n) // 4,
    "sinks": lambda n: (lag(n) >= 0) & ((lag(n) % 3 == 0) | (torch.arange(n) < 2)),
    "documents": lambda n: (ids := (torch.arange(n) % 5 == 0).cumsum(0))[:, None] == ids,
}
ATTENTIONS = [
    lambda q, k, v, live: functional.scaled_dot_product_attention(q, k, v, attn_mask=live),
    lambda q, k, v, live: functional.scaled_dot_product_attention(
        q, k, v, attn_mask=torch.where(live, 0.0, -torch.inf)
    ),
    lambda q, k, v, live: (q @ k.mT / 2).masked_fill(~live, -torch.inf).softmax(-1) @ v,
    lambda q, k, v, live: (q @ k.mT + (~live) * torch.finfo().min).softmax(-1) @ v,
    lambda q, k, v, live: (q @ k.mT * live) @ v,
]


@pytest.mark.parametrize(("place", "name"), list(enumerate(MASKS)))
def test_only_the_live_pairs_of_a_mask_count(place, name):
    for turn, n in enumerate((8, 70)):
        attend, mask = ATTENTIONS[(place + 2 * turn) % len(ATTENTIONS)], MASKS[name]
        found = counts(
            lambda q, k, v, a=attend, m=mask: a(q, k, v, m(q.size(2))), *[(2, 3, n, 4)] * 3
        )
        assert found["contraction_flops"] == 2 * 2 * 4 * mask(n).expand(2, 3, n, n).sum()


@pytest.mark.parametrize(
    ("model", "shapes", "contraction", "other"),
    [
        (torch.mv, [(6, 5), (5,)], 60, 0),
        (torch.matmul, [(5,), (5, 6)], 60, 0),
        (torch.dot, [(5,), (5,)], 10, 0),
        (torch.vdot, [(5,), (5,)], 10, 0),
        (torch.inner, [(6, 5), (5,)], 60, 0),
        (torch.linalg.vecdot, [(6, 5), (6, 5)], 60, 0),
        (torch.addmv, [(6,), (6, 5), (5,)], 60, 6),
        (lambda a, x: torch.mv(a.bfloat16().t(), x.bfloat16()), [(5, 6), (5,)], 60, 0),
        (lambda a, x: (a * x).sum(1), [(6, 5), (5,)], 60, 0),
        (lambda a, x: (a * x).sum(0), [(6, 5), (5,)], 0, 60),
        (torch.outer, [(6,), (5,)], 0, 30),
    ],
)
def test_products_of_vectors(model, shapes, contraction, other):
    found = counts(model, *shapes)
    assert (found["contraction_flops"], found["other_flops"]) == (contraction, other)
