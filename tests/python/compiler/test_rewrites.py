"""The compiler's rewrites and arithmetic, on inputs that tell them from the model as written."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import sunward

NOT_FINITE = [math.nan, math.inf, -math.inf]


def build(model, *example, **options):
    fast = sunward.optimize(model, *example, budget=0, knowledge="none", **options)
    assert fast.report["warnings"] == []
    return fast


def families(fast):
    return {kernel["family"] for kernel in fast.report["kernels"]}


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_as_accurate(got, convolve, x, weight):
    """Each output is judged by the terms of its own sum, in fp64."""
    exact = convolve(x.double(), weight.double())
    finite = exact.isfinite()
    assert_close(got[~finite], exact[~finite].float(), equal_nan=True)
    allowed = 2e-5 * convolve(x.double().abs(), weight.double().abs())
    assert ((got - exact).abs() <= allowed)[finite].all()


def troubled(x):
    """Copies of an image with a spike, a hole or a step in them."""
    for value in [*NOT_FINITE, 9.97e36, 1e7, 1e3]:
        for row, column in [(0, 0), (5, 6), (-1, -2)]:
            changed = x.clone()
            changed[0, 3, ..., row, column] = value
            yield changed
    for scale in (1, 1e-20, 1e-30, 1e20):
        changed = x * scale
        changed[..., 2:9, 3:10] = 0
        yield changed
    yield x * torch.logspace(-12, 12, x.shape[-1])
    yield x * 0


@pytest.mark.parametrize(
    ("shape", "filters", "convolve"),
    [
        ((1, 16, 14, 15), (19, 16, 3, 3), lambda x, w: F.conv2d(x, w, padding=1)),
        ((1, 17, 13, 16), (16, 17, 5, 4), F.conv2d),
        ((1, 16, 3, 11, 11), (16, 16, 2, 3, 3), F.conv3d),
        ((1, 36, 17, 18), (36, 9, 4, 4), lambda x, w: F.conv_transpose2d(x, w, None, 2, 1)),
    ],
)
def test_winograd_keeps_each_input_in_its_windows(shape, filters, convolve):
    weight, x = randn(*filters) / 12, randn(*shape, seed=1)
    fast = build(lambda x: convolve(x, weight), x)
    assert "winograd" in families(fast)
    for image in troubled(x):
        assert_as_accurate(fast(image), convolve, image, weight)


def test_the_plain_sums_of_a_patch_are_behind_a_branch(tmp_path):
    weight = randn(16, 16, 3, 3)
    build(lambda x: F.conv2d(x, weight, padding=1), randn(1, 16, 56, 56), threads=2).save(tmp_path)
    (source,) = [
        text for file in tmp_path.glob("kernels/*.cpp") if "uneven" in (text := file.read_text())
    ]
    loops = [line for line in source.splitlines() if "for (i64 line_" in line]
    assert loops and all(line.strip().startswith("if (") for line in loops)


def test_a_loud_channel_with_small_weights_hides_no_spike():
    scale = torch.ones(1, 16, 1, 1)
    scale[0, 0] = 1e6
    weight, x = randn(16, 16, 3, 3) / scale, randn(1, 16, 12, 12, seed=1) * scale
    fast = build(lambda x: F.conv2d(x, weight), x)
    x[0, 1, 4, 4] = 1e6
    assert_as_accurate(fast(x), F.conv2d, x, weight)


def test_filters_with_structure_stay_direct():
    dense = randn(16, 16, 3, 3)
    raster_order = torch.tensor([[1.0, 1, 1], [1, 0, 0], [0, 0, 0]])
    weights = [dense * raster_order, dense * torch.eye(16)[..., None, None], dense.round() + 9]
    fast = build(lambda x: [F.conv2d(x, w) for w in weights], randn(1, 16, 20, 20))
    assert "winograd" not in families(fast)


def test_a_causal_convolution_keeps_every_bit_of_the_past():
    weight, x = randn(64, 64, 3) / 14, randn(1, 64, 128, seed=1)
    fast = build(lambda x: F.conv1d(F.pad(x, (2, 0)), weight), x)
    other = torch.cat([x[..., :51], randn(1, 64, 77, seed=2)], -1)
    assert torch.equal(fast(other)[..., :51], fast(x)[..., :51])


def test_a_flat_frame_stays_flat_through_many_norms():
    torch.manual_seed(0)
    layers = []
    for inputs in (3, 16, 16):
        norm = nn.InstanceNorm2d(16, affine=True)
        nn.init.normal_(norm.bias)
        layers += [nn.Conv2d(inputs, 16, 3), norm, nn.ReLU()]
    net = nn.Sequential(*layers).eval().requires_grad_(False)
    fast = build(net, torch.rand(1, 3, 45, 46) * 255)
    assert "winograd" in families(fast)
    flat = norm.bias.relu().view(1, 16, 1, 1).expand(1, 16, 39, 40)
    assert torch.equal(fast(torch.full((1, 3, 45, 46), 254.9)), flat)


@pytest.mark.parametrize(("shape", "dim"), [((3, 777), 1), ((9001, 5), 0), ((2, 50001), 1)])
def test_statistics_of_flat_data(shape, dim):
    def statistics(x):
        return x - x.mean(dim, keepdim=True), x.std(dim), x.sum(dim)

    fast = build(statistics, x := randn(*shape))
    assert_close(fast(x + 1000), statistics(x + 1000), atol=5e-4, rtol=2e-6)
    for level in (0.1, 1234.567, -3e10):
        centred, spread, total = fast(flat := torch.full(shape, level))
        assert not centred.any()
        assert not spread.any()
        assert_close(total.double(), flat.double().sum(dim), atol=0, rtol=3e-6)


def test_a_product_is_rounded_for_every_reader():
    def f(x, y, z):
        return x * y - z, (x * x - y * y).sqrt(), x.sigmoid() == x.sigmoid()[:1]

    fast = build(f, *(randn(17, seed=i) for i in range(3)))
    x = randn(17)
    difference, root, _ = fast(x, x, x * x)
    assert not difference.any()
    assert not root.any()
    for value in x:
        assert fast(value.repeat(17), x, x)[2].all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_operator_rounds_a_short_float(dtype):
    def f(x, y):
        return (x * y + x) / y - x, (x * 300 * 300 / 300).float(), x / 3 == (x / 3).amax()

    x, y = randn(300).to(dtype), randn(300, seed=1).to(dtype)
    x[:100] *= 1e-5
    assert_close(build(f, x, y)(x, y), f(x, y), atol=0, rtol=0, equal_nan=True)


def test_folded_constants_round_as_pytorch_does():
    tenths = torch.arange(40) * 0.1

    def f(x):
        return x + (tenths == 0.1) + (tenths * 0.7 * 10).floor() + (tenths > 0.3)

    assert torch.equal(build(f, x := torch.zeros(40))(x), f(x))


def test_tails_stay_finite_where_pytorch_keeps_them():
    def f(x):
        return (
            (x * 12).exp().log(),
            x.erfc().log(),
            (1 - x.tanh()).log(),
            (1 - (x / 2.3).erf()).log(),
        )

    x = torch.linspace(-8.5, 8.9, 300)
    for got, wanted in zip(build(f, x * 0.1)(x), f(x), strict=True):
        assert torch.equal(got.isfinite(), wanted.isfinite())


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_causal_attention_does_not_see_a_future_that_is_not_finite(target):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = (randn(1, 2, 40, 8, seed=i) for i in range(3))
    fast = build(attend, q, k, v, target=target)
    assert "attention" in families(fast)
    clean = fast(q, k, v)
    for value in NOT_FINITE:
        spoilt, wanted = v.clone(), clean.clone()
        spoilt[0, 1, 21, 3] = value
        wanted[0, 1, 21:, 3] = value
        assert_close(fast(q, k, spoilt), wanted, atol=0, rtol=0, equal_nan=True)
        spoilt = k.clone()
        spoilt[..., 21:, :] = value
        assert torch.equal(fast(q, spoilt, v)[..., :21, :], clean[..., :21, :])


@pytest.mark.parametrize(("target", "width"), [("cpu", 8), ("opencl", 8), ("opencl", 136)])
def test_causal_attention_makes_nan_of_an_infinity_that_it_sees_with_no_weight(target, width):
    def attend(x):
        return F.scaled_dot_product_attention(x.abs(), x, x, is_causal=True)

    fast = build(attend, x := randn(1, 1, 40, width), target=target)
    x[..., 21, 3] = -math.inf
    got = fast(x)
    assert got[..., :21, :].isfinite().all()
    assert torch.equal(got[..., 22:, :].isnan(), (torch.arange(width) == 3).expand(1, 1, 18, -1))


def test_attention_gives_zeros_for_scores_that_are_all_minus_infinity():
    q, k, v = randn(1, 1, 4, 8), randn(1, 1, 5, 8, seed=1).abs(), randn(1, 1, 5, 8, seed=2)
    fast = build(F.scaled_dot_product_attention, q, k, v)
    q[..., 2, 0] = -math.inf
    assert_close(fast(q, k, v), F.scaled_dot_product_attention(q, k, v))


ALLOWED = torch.ones(80, 80, dtype=torch.bool).tril()
ADDED = torch.zeros(80, 80).masked_fill(~ALLOWED, -math.inf)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda scores: scores.masked_fill(~ALLOWED, -math.inf).softmax(-1),
        lambda scores: (scores + ADDED).softmax(-1),
        lambda scores: scores * ALLOWED,
        lambda scores: scores.tril(),
        lambda scores: torch.diag(scores[0]),
    ],
)
def test_a_mask_in_the_model_hides_no_more_than_in_pytorch(weigh):
    def attend(q, k, v):
        return weigh(q @ k.T) @ v

    inputs = [randn(80, 8, seed=i) for i in range(3)]
    fast = build(attend, *inputs)
    for which in range(3):
        for value, row in zip(NOT_FINITE, (70, 33, 0), strict=True):
            changed = [x.clone() for x in inputs]
            changed[which][row, 2] = value
            assert_close(fast(*changed), attend(*changed), atol=1e-4, rtol=1e-4, equal_nan=True)


def test_padding_is_not_multiplied_by_a_weight_that_is_not_finite():
    def enlarge(x, weight):
        return F.conv_transpose2d(x, weight, stride=2)

    x, weight = randn(1, 4, 6, 6), randn(4, 8, 3, 3, seed=1)
    fast = build(enlarge, x, weight)
    weight[1, 2, 0, 0] = math.inf
    assert_close(fast(x, weight), enlarge(x, weight), equal_nan=True)
    assert_close(build(lambda x: enlarge(x, weight), x)(x), enlarge(x, weight), equal_nan=True)


def test_nor_by_one_that_the_model_computes_from_finite_constants():
    x, weight = randn(1, 4, 6, 6), randn(4, 8, 3, 3, seed=1)
    weight[1, 2, 0, 0] = 0

    def enlarge(x):
        return F.conv_transpose2d(x, 1 / weight, stride=2)

    assert_close(build(enlarge, x)(x), enlarge(x), atol=1e-3, rtol=1e-4, equal_nan=True)


def test_a_sum_of_a_product_cancels_infinities():
    weight = randn(20, 32)
    weight[3] = weight[3].abs()

    def total(x):
        return (x @ weight).sum(1)

    fast = build(total, x := randn(9, 20, seed=1))
    x[0, 3] = x[1, 4] = math.inf
    assert_close(fast(x), total(x), atol=1e-4, rtol=1e-4, equal_nan=True)


def test_a_mean_of_differences_does_not_cancel_their_large_terms():
    weight = torch.eye(32) - torch.eye(32)[:, torch.arange(32) ^ 1]
    start = randn(1000, 16).abs() * 1e6
    x = torch.stack([start + 2, start], -1).flatten(1)
    fast = build(lambda x: (x @ weight).mean(0), randn(1000, 32))
    assert_close(fast(x), (x.double() @ weight.double()).mean(0).float())


CAUSAL_IN_2D = {
    "padded": lambda x, w: F.conv2d(F.pad(x, (1, 1, 2, 0)), w),
    "replicated": lambda x, w: F.conv2d(F.pad(x, (0, 0, 2, 0), "replicate"), w, padding=(0, 1)),
    "after_a_cache": lambda x, w: F.conv2d(torch.cat([x[:, :, :2].tanh(), x], 2), w),
    "cropped": lambda x, w: F.conv2d(x, w, padding=(2, 1)).relu()[:, :, :-2],
    "transposed": lambda x, w: F.conv_transpose2d(x, w)[:, :, :-2],
    "padded_before_a_transpose": lambda x, w: F.conv2d(F.pad(x.mT, (2, 0)).mT, w),
}


@pytest.mark.parametrize("name", CAUSAL_IN_2D)
def test_a_causal_convolution_of_a_spectrogram_does_not_move_with_the_future(name):
    weight, x = randn(16, 16, 3, 3) / 12, randn(1, 16, 16, 16, seed=1)
    fast = build(lambda x: CAUSAL_IN_2D[name](x, weight), x)
    other = torch.cat([x[:, :, :9], randn(1, 16, 7, 16, seed=2)], 2)
    assert torch.equal(fast(x)[:, :, :9], fast(other)[:, :, :9])


def test_a_corner_with_one_tap_is_as_exact_as_that_tap():
    weight, x = randn(16, 16, 3, 3) / 12, randn(3, 16, 8, 8, seed=1)
    x[:, :, 0, 0] /= 2
    fast = build(lambda x: F.conv_transpose2d(x, weight), x)
    corner = x[:, :, 0, 0].double() @ weight[:, :, 0, 0].double()
    assert_close(fast(x)[:, :, 0, 0].double(), corner, rtol=0, atol=1.5e-7)
