"""Counts and values that other FLOP counters and compilers have got wrong."""

import math

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper
from torch.testing import assert_close

import sunward

pytestmark = pytest.mark.usefixtures("seeded_inference")

attend = F.scaled_dot_product_attention
INF, NAN = math.inf, math.nan


def counts(function, *shapes):
    return sunward.bound(function, *map(torch.ones, shapes)).to_dict()


def run(function, *inputs):
    return sunward.optimize(function, *inputs, budget=0)(*inputs)


def by_einsum(q, k, v):
    return torch.einsum("bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v)


def routed(tokens, router, experts):
    return torch.einsum("tk,tenk->ten", tokens, experts[(tokens @ router).topk(2).indices])


@pytest.mark.parametrize(
    ("function", "shapes", "flops"),
    [
        (lambda q, k, v: attend(q, k, v), [(2, 3, 16, 8)] * 3, 49152),
        (lambda q, k, v: (q @ k.mT).softmax(-1) @ v, [(2, 3, 16, 8)] * 3, 49152),
        (by_einsum, [(2, 3, 16, 8)] * 3, 49152),
        (lambda q, k: attend(q, k, k, is_causal=True), [(1, 1, 8, 4)] * 2, 576),
        (lambda q, k: attend(q, k, k, is_causal=True), [(1, 1, 2, 4), (1, 1, 8, 4)], 48),
        (lambda x, w: F.conv_transpose2d(x, w, stride=2), [(1, 4, 5, 5), (4, 6, 2, 2)], 4800),
        (lambda x, w: F.conv2d(x, w, groups=8), [(1, 8, 6, 6), (8, 1, 3, 3)], 2304),
        (lambda x, w: F.conv1d(x, w, padding=1), [(1, 32, 10), (32, 32, 3)], 57344),
        (routed, [(4, 16), (16, 8), (8, 16, 16)], 4096 + 2 * 4 * 16 * 8),
    ],
)
def test_contraction_flops(function, shapes, flops):
    assert counts(function, *shapes)["contraction_flops"] == flops


def test_causal_attention_aligned_bottom_right():
    def model(q, k):
        return attend(q, k, k, torch.ones(2, 8, dtype=torch.bool).tril(6))

    assert counts(model, (1, 1, 2, 4), (1, 1, 8, 4))["contraction_flops"] == 240


def test_shared_operands_are_read_once():
    grouped = counts(
        lambda q, k, v: attend(q, k, v, enable_gqa=True), (1, 8, 4, 16), *[(1, 2, 4, 16)] * 2
    )
    assert (grouped["contraction_flops"], grouped["bytes_read"]) == (8192, 2048 + 1024)
    broadcast = counts(torch.matmul, (3, 4), (5, 4, 2))
    assert (
        broadcast["contraction_flops"],
        broadcast["bytes_read"] + broadcast["bytes_written"],
    ) == (240, 328)


def test_a_scan_counts_as_when_unrolled():
    def model(x, weights):
        return jax.lax.scan(lambda h, w: (h @ w, None), x, weights)[0]

    assert (
        sunward.bound(model, np.ones((4, 8), "f"), np.ones((12, 8, 8), "f")).to_dict()[
            "contraction_flops"
        ]
        == 6144
    )


def test_tables():
    ids = torch.arange(4)
    assert sunward.bound(torch.nn.Embedding(50000, 64), ids).to_dict()["bytes_read"] <= 4 * 256 + 32
    table = torch.nn.Embedding(100, 8)
    head = torch.nn.Linear(8, 100, bias=False)
    head.weight = table.weight
    tied = sunward.bound(torch.nn.Sequential(table, head), ids).to_dict()
    assert (tied["contraction_flops"], tied["bytes_read"]) == (6400, 3200 + 32)


def test_special_values():
    def model(pairs, odd, hidden, logits, big):
        masked = attend(big[None], big[None], big[None], torch.zeros(1, 1, dtype=torch.bool))
        products = odd * 0, odd - odd
        return (
            torch.maximum(pairs, pairs.flip(0)),
            *products,
            masked,
            hidden.softmax(0),
            logits.softmax(0),
        )

    logits = torch.full((65536,), -INF).index_fill(0, torch.tensor(65535), 0)
    found = run(
        model,
        torch.tensor([NAN, 2]),
        torch.tensor([INF, NAN, 5]),
        torch.full((3,), -INF),
        logits,
        torch.ones(2),
    )
    expected = [
        [NAN, NAN],
        [NAN, NAN, 0],
        [NAN, NAN, 0],
        [[0.0, 0]],
        [NAN] * 3,
        [0.0] * 65535 + [1],
    ]
    assert_close(list(found), list(map(torch.tensor, expected)), rtol=0, atol=0, equal_nan=True)


def test_a_maximum_keeps_a_nan_at_any_position_of_any_length():
    x = torch.zeros(40, 40).fill_diagonal_(NAN)
    fast = sunward.optimize(lambda x: x.amax(1), x, dims={"x.1": (1, 40)}, budget=0)
    for length in range(1, 41):
        assert fast(x[:, :length]).isnan().tolist() == [row < length for row in range(40)]


def test_precision():
    def model(close, ones, short, wide, large):
        sums = ones.sum(0), short.sum()
        return (
            F.layer_norm(close, (4,)),
            *sums,
            wide.half().float(),
            F.softplus(large[0]),
            F.gelu(large[1], approximate="tanh"),
        )

    inputs = (
        torch.arange(30000.0, 30004),
        torch.ones(1 << 25, 1),
        torch.ones(8192, dtype=torch.bfloat16),
    )
    norm, *rest = run(model, *inputs, torch.tensor([2049.0, 70000]), torch.tensor([120.0, 30]))
    assert norm.tolist() == pytest.approx([-1.3416, -0.4472, 0.4472, 1.3416], abs=1e-4)
    assert [x.tolist() for x in rest] == [[33554432], 8192, [2048, INF], 120, 30]


def test_borders_lanes_and_integers():
    def model(row, fives, whole, signed, fours, none):
        halves = F.avg_pool1d(row, 2, 2, ceil_mode=True)
        known, by = torch.tensor([-9, 9]), torch.tensor([4, -4])
        quotients = [
            torch.div(a, b, rounding_mode=m)
            for a, b in [(signed, fours), (known, by)]
            for m in ("floor", "trunc")
        ]
        return halves, halves + 1, fives.max(), whole % 4, *quotients, none @ none.new_ones(0, 2)

    inputs = [[2.0, 4, 6, 8, 10]], [-5.0] * 19, [7, 8, 9], [-9, 9], [4, -4], [[], [], []]
    found = [x.tolist() for x in run(model, *map(torch.tensor, inputs))]
    assert found == [
        [[3, 7, 10]],
        [[4, 8, 11]],
        -5,
        [3, 0, 1],
        *[[-3, -3], [-2, -2]] * 2,
        [[0, 0]] * 3,
    ]


def test_in_place_on_a_view():
    fast = sunward.optimize(lambda x: x.add_(x.flip(0)), torch.ones(4), budget=0)
    grid = torch.tensor([[1.0, 9], [2, 9], [3, 9], [4, 9]])
    assert fast(grid[:, 0]).tolist() == [5, 5, 5, 5]
    assert grid.tolist() == [[5, 9]] * 4
    with pytest.raises(sunward.InputError, match="shape"):
        fast(torch.ones(5))


def test_an_index_out_of_range():
    fast = sunward.optimize(torch.nn.Embedding(5, 2), torch.tensor([1]), budget=0)
    for index in (5, -1):
        with pytest.raises(sunward.InputError, match="index"):
            fast(torch.tensor([index]))
    table = jax.numpy.arange(5.0)
    assert run(lambda i: table[i], jax.numpy.array([9])).tolist() == [4]


def test_onnx_conventions():
    def node(op, *inputs, opset=17, **attributes):
        made = helper.make_node(op, list("ab"[: len(inputs)]), ["y"], **attributes)
        return sunward.onnx_backend.run_node(made, inputs, opset_version=opset).y

    assert node("Reshape", np.ones((4, 6), "f"), np.array([0, 2, 3])).shape == (4, 2, 3)
    for opset, share in [(11, 0.1), (13, 0.5)]:
        np.testing.assert_allclose(
            node("Softmax", np.zeros((1, 2, 5), "f"), axis=1, opset=opset), share, 1e-6
        )
    assert node("Div", np.int32([5, -(2**31)]), np.int32([2, -1])).tolist() == [2, -(2**31)]
    with pytest.raises(sunward.InputError, match="zero"):
        node("Div", np.int32([5]), np.int32([0]))


def test_a_kernel_past_the_tile_languages_limits_is_only_unproved():
    def model(*parts):
        return torch.stack(parts)

    parts = [torch.randn(2, 8) for _ in range(100)]
    fast = sunward.optimize(model, *parts, budget=0)
    assert torch.equal(fast(*parts), model(*parts))
    assert "unknown" in [kernel["verdict"] for kernel in fast.report["kernels"]]
