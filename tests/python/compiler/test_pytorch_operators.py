"""ATen's operators against PyTorch. A family is one model, since tracing takes the longest."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sunward


def elementwise(x, y, whole):
    unary = "abs neg floor ceil round trunc exp expm1 exp2 tanh erf erfc"
    unary += " sin cos atan sinh asinh sign sigmoid relu"
    activations = "silu mish hardswish hardsigmoid hardtanh gelu leaky_relu"
    activations += " elu selu celu softplus softsign logsigmoid"
    positive = x.abs() + 0.1
    return (
        {name: getattr(torch, name)(3 * x) for name in unary.split()},
        {name: getattr(F, name)(3 * x) for name in activations.split()},
        {
            name: getattr(torch, name)(positive)
            for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal")
        },
        {
            name: getattr(torch, name)(x, y)
            for name in ("maximum", "minimum", "atan2", "fmod", "remainder", "lt", "ge", "ne")
        },
        (
            F.gelu(x, approximate="tanh"),
            F.softplus(x, 3, 1),
            torch.add(x, y, alpha=2),
            1 - x,
            2**x,
            positive**y,
        ),
        (
            x.clamp(min=y),
            x.clamp(-0.5, 0.2),
            x.masked_fill(y > 0, float("-inf")),
            torch.lerp(x, y, 0.3),
        ),
        (
            whole / 4,
            whole // -4,
            whole % -4,
            whole * 0.5,
            whole > 0.5,
            whole & 5,
            whole << 2,
            ~(x > 0) | (y > 0),
        ),
        (
            torch.div(x, y, rounding_mode="floor"),
            torch.div(whole, 3, rounding_mode="trunc"),
            (x * 9).int(),
        ),
        (
            x.tril(1),
            x.triu(-1),
            x + torch.arange(9) + torch.linspace(0, 1, 9),
            torch.full_like(x, 2),
            x.isnan(),
        ),
    )


def views(x, y, whole):
    changed = x.clone()
    changed[1:, ::2] = y[:5] * 2
    changed[0, -1].add_(1)
    changed[changed > 1] = 0
    cube = x.view(2, 2, 9)
    return (
        (
            changed,
            x.t().flatten()[3:-2:4],
            x[-1],
            x[None].expand(2, -1, -1),
            x.repeat(2, 1, 2),
            x.flip(0, 1),
        ),
        (
            x.chunk(2, 1),
            x.unbind(0),
            torch.cat([x, whole], 1),
            torch.stack([y, y], 1),
            x.roll(2, 1),
            x.roll(-5),
        ),
        [F.pad(cube, (2, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        (
            F.pad(x, (-1, 2, 1, 0), value=3),
            x.diagonal(1),
            x.unfold(1, 3, 2),
            torch.diag(y),
            x.repeat_interleave(2, 0),
        ),
        (
            F.pixel_shuffle(x.view(1, 4, 3, 3), 2),
            F.unfold(x.view(1, 1, 4, 9), 2, padding=1),
            F.glu(x, 0),
        ),
    )


def indexing(x, y, whole):
    rows, columns = whole[:2, :3] % 4, whole[2, :3] % 9 - 9
    spread, cube = whole % 9, x.view(2, 2, 9)
    order = y.argsort()
    return (
        (
            x[rows],
            x[:, columns],
            x[rows, columns],
            cube[rows % 2, :, columns],
            F.embedding(rows, x),
        ),
        (
            x.index_select(1, order),
            x.gather(1, spread),
            x.scatter(1, order.expand(4, 9), x * 2),
            x.scatter(1, spread, 7),
        ),
        (x.scatter_add(1, spread, x), x.scatter_reduce(1, spread, x, "amax", include_self=False)),
        (
            x.index_put((rows, columns), y[:3], accumulate=True),
            x.index_copy(1, order, x),
            x.index_add(1, spread[0], x),
        ),
        (x.topk(3), x.topk(2, 0, largest=False), x.sort(descending=True), F.one_hot(rows, 5)),
    )


def reductions(x, y, whole):
    return (
        (
            x.sum(),
            x.sum(0, keepdim=True),
            x.mean(-1),
            x.prod(1),
            x.amax((0, 1)),
            x.min(),
            x.max(1),
            x.min(0, keepdim=True),
        ),
        (
            x.argmax(),
            x.argmin(1),
            (x > 1).any(1),
            (x > -1).all(0),
            (x > 0).sum(1),
            whole.sum(0),
            x.logsumexp(1),
        ),
        (
            x.var(1),
            x.std(0, correction=0),
            torch.var_mean(x),
            x.norm(),
            x.norm(1, 1),
            F.normalize(x),
        ),
        (
            x.cumsum(1),
            x.cumprod(0),
            x.softmax(0),
            x.log_softmax(1),
            F.cross_entropy(x, whole[:, 0] % 9),
        ),
        (
            x @ y,
            y @ x.t(),
            F.linear(x, x, y[:4]),
            torch.einsum("ik,jk,k->ij", x, x, y),
            torch.addmm(y, x.t(), x, beta=2),
        ),
    )


def windows(x, y, whole):
    image = torch.outer(x.flatten(), y)[:, :7].reshape(1, 4, 9, 7)
    filters, volume = x.view(4, 1, 3, 3), image.view(1, 2, 2, 9, 7)
    return (
        (
            F.conv2d(image, filters, y[:4], 2, 1, 2, 4),
            F.conv1d(image[0], x.view(2, 9, 2), padding="same"),
        ),
        (
            F.conv_transpose2d(image, filters, None, (2, 3), 1, 1, 2),
            F.conv3d(volume, x.view(2, 2, 1, 3, 3), padding=1),
        ),
        (
            F.max_pool2d(image, 3, 2, 1, return_indices=True),
            F.max_pool1d(x, 2, dilation=2),
            F.max_pool3d(volume, 2, ceil_mode=True),
        ),
        (
            F.avg_pool2d(image, 3, 2, 1, True, False),
            F.avg_pool3d(volume, 2, divisor_override=3),
            F.lp_pool2d(image, 2, 2),
        ),
        (
            F.adaptive_avg_pool2d(image, (4, 3)),
            F.adaptive_avg_pool1d(x, 1),
            F.adaptive_max_pool2d(image, (2, 9)),
        ),
        [
            F.interpolate(image, (13, 5), mode=mode)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        ],
        (
            F.interpolate(image, scale_factor=1.7, mode="bilinear"),
            F.interpolate(image, (4, 9), mode="bicubic", align_corners=True),
        ),
        (
            F.interpolate(image, (4, 3), mode="bilinear", antialias=True),
            F.grid_sample(image, x.view(1, 3, 6, 2), align_corners=False),
        ),
        (
            F.group_norm(image, 2, y[:4], y[4:8]),
            F.instance_norm(image),
            F.layer_norm(image, (9, 7)),
            F.rms_norm(x, (9,), y),
        ),
        (F.local_response_norm(image, 2), F.batch_norm(image, None, None, training=True)),
    )


def attention(x, y, whole):
    heads = torch.outer(x.flatten(), y[:8]).view(1, 4, 9, 8)
    attend = F.scaled_dot_product_attention
    return (
        (
            attend(x, x, x),
            attend(heads, heads, heads, is_causal=True),
            attend(heads[:, :, :4], heads, heads, whole > 0),
        ),
        attend(heads, heads[:, :2], heads[:, 2:], y[None], scale=0.3, enable_gqa=True),
    )


def assert_matches(model, *inputs, tolerance=2e-5):
    with torch.no_grad():
        fast = sunward.optimize(model, *inputs, budget=0)
        torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", [elementwise, views, indexing, reductions, windows, attention])
def test_family(family):
    torch.manual_seed(0)
    assert_matches(family, torch.randn(4, 9), torch.randn(9), torch.randint(-20, 20, (4, 9)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.LSTM(5, 17, 2, bidirectional=True, batch_first=True),
                nn.LSTM(5, 9, proj_size=4, bias=False),
                nn.GRU(5, 8, 2),
                nn.RNN(5, 6, nonlinearity="relu"),
            ]
        )

    def forward(self, x):
        return [layer(x) for layer in self.layers]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers():
    torch.manual_seed(0)
    assert_matches(Recurrent(), torch.randn(7, 3, 5))


def test_the_steps_of_a_loop_share_their_code():
    report = sunward.optimize(nn.GRU(5, 8), torch.randn(40, 3, 5), budget=0).report
    assert len({kernel["file"] for kernel in report["kernels"]}) < 10


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)]
)
def test_other_floats(dtype, tolerance):
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval().to(dtype)
    assert_matches(model, torch.randn(2, 5, 16).to(dtype), tolerance=tolerance)


def test_eight_bit_floats_convert_as_in_pytorch():
    kinds = [torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz, torch.float8_e4m3fn]
    x = torch.cat([torch.linspace(-4, 4, 1025), torch.logspace(-7, 2.3, 500)])
    fast = sunward.optimize(lambda x: [x.to(kind) for kind in kinds], x, budget=0)
    for found, kind in zip(fast(x), kinds, strict=True):
        assert found.dtype == kind
        assert torch.equal(found.view(torch.uint8), x.to(kind).view(torch.uint8))
