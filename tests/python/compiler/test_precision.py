import numpy as np
import pytest
import torch

import sunward


def rounded_block(weight):
    scale = weight.gather(1, weight.abs().argmax(1, keepdim=True)) / -8
    return (weight / scale).nan_to_num().round().clamp(-8, 7) * scale


def rounded(weight, precision):
    if precision == "bf16":
        return weight.bfloat16().float()
    if precision == "int4":
        return torch.cat([rounded_block(block) for block in weight.split(32, 1)], 1)
    scale = (weight.abs().amax(1, keepdim=True) / 127).clamp(min=1e-37)
    return (weight / scale).round() * scale


@pytest.mark.parametrize(("precision", "size"), [("bf16", 2), ("int8", 1), ("int4", 0.625)])
@torch.no_grad()
def test_weights_are_rounded_and_the_error_is_reported(precision, size, tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(200, 256), torch.nn.ReLU(), torch.nn.Linear(256, 61)
    )
    model[0].weight[3] = 0
    x = torch.randn(5, 200)
    exact = model(x)
    fast = sunward.optimize(model, x, budget=0, precision=precision)
    for layer in (model[0], model[2]):
        layer.weight.copy_(rounded(layer.weight, precision))
    torch.testing.assert_close(fast(x), model(x))
    error = (model(x) - exact).abs().max() / exact.abs().max()
    assert fast.report["precision_error"] == pytest.approx(float(error), rel=0.01)
    assert fast.report["precision"] == precision.replace("bf16", "bfloat16")
    fast.save(tmp_path / "model")
    weights = sum(layer.weight.numel() for layer in (model[0], model[2]))
    assert (tmp_path / "model" / "weights.safetensors").stat().st_size < 1.3 * size * weights


def test_a_precision_that_cannot_apply_is_refused():
    x = np.ones((4, 8), np.float32)
    with pytest.raises(sunward.InputError, match="fp32, bf16, int8 or int4"):
        sunward.optimize(torch.nn.Linear(8, 8), x, budget=0, precision="fp4")
    with pytest.raises(sunward.InputError, match="no matrix product"):
        sunward.optimize(torch.nn.ReLU(), x, budget=0, precision="BF16")
    masked = torch.nn.Linear(8, 8).requires_grad_(False)
    masked.weight[2, 3] = -torch.inf
    with pytest.raises(sunward.InputError, match="hold -inf, which cannot be rounded"):
        sunward.optimize(masked, torch.ones(4, 8), budget=0, precision="int4")


@pytest.mark.parametrize("window", [(2, 2), (3, 2, 1, 1)])
def test_a_transposed_convolution_of_short_floats(window, seeded_inference):
    model = torch.nn.ConvTranspose2d(16, 16, *window).bfloat16()
    x = torch.randn(1, 16, 9, 7).bfloat16()
    found = sunward.optimize(model, x, budget=0)(x)
    torch.testing.assert_close(found, model.double()(x.double()).bfloat16())
