"""One artifact for a range of sizes gives PyTorch's answer at each of them, or is refused."""

import ast
import itertools
import re

import numpy as np
import pytest
import torch
from onnx import helper
from torch.nn import functional as F
from torch.testing import assert_close

import sunward
from support import make_model, random_weights, reference, save_model, tensor

pytestmark = pytest.mark.usefixtures("seeded_inference")
DIMS = {"x.0": (1, 3), "x.2": (1, 9)}


def optimize(model, *example, dims):
    return sunward.optimize(model, *example, dims=dims, budget=0, knowledge="none")


def check_every_size(model, dims=DIMS):
    """Where PyTorch raises, so must we."""
    fast = optimize(model, torch.randn(2, 4, 6), dims=dims)
    ends = (size if isinstance(size, tuple) else (size, size) for size in dims.values())
    for batch, length in itertools.product(*(range(low, high + 1) for low, high in ends)):
        x = torch.randn(batch, 4, length)
        try:
            expected = model(x.clone())
        except (RuntimeError, ValueError):
            with pytest.raises(sunward.InputError, match="outside its range"):
                fast(x)
        else:
            assert_close(fast(x), expected, equal_nan=True, atol=1e-5, rtol=1e-4)


def test_slices_hold_for_every_size():
    def model(x):
        written = x.clone()
        written[..., 1::2] = x[..., :-1:2]
        ends = x[..., -2:] + x[..., :2]
        return x[..., ::2], ends.flatten(1), x[..., 1:] - x[..., :-1], x[-2:, :, 2:5], written

    check_every_size(model)


def test_windows_hold_for_every_size():
    weight = torch.randn(4, 4, 3)

    def model(x):
        halved = F.conv1d(x, weight, stride=2, padding=1)
        return (
            F.max_pool1d(halved, 3, 2, 1).flatten(1),
            F.avg_pool1d(x, 2, 2, 1, ceil_mode=True),
            F.interpolate(x, scale_factor=2),
            F.conv_transpose1d(x, weight, stride=2, padding=1),
        )

    check_every_size(model)


def test_resizes_hold_for_every_size():
    def model(x):
        return (
            F.interpolate(x, size=7),
            F.interpolate(x, scale_factor=1.5, mode="linear"),
            F.interpolate(x[:, None], size=(3, 5), mode="bicubic", align_corners=True),
        )

    check_every_size(model)


def test_sizes_at_which_pytorch_raises_are_refused_at_the_call():
    check_every_size(lambda x: F.instance_norm(F.max_pool1d(x, 2)))


def test_a_dimension_that_can_be_empty():
    weight = torch.randn(5, 4)

    def model(x):
        rest = x[..., 1:]
        return F.linear(rest.mT, weight).flatten(), rest.sum(2), rest.softmax(2)

    check_every_size(model)


def test_branches_on_sizes_are_all_compiled():
    def model(x):
        batch, _, length = x.shape
        y = x.tanh()
        if batch == 1 and length > 4:
            y = y + torch.tensor([1.0, 2.0, 3.0, 4.0])[:, None]
        y = y.exp()
        return y * 2 if length // 2 > 1 else y - length

    check_every_size(model)


def test_branches_that_only_skip_idle_work_cost_nothing():
    def model(x):
        x = x.mT
        x = F.scaled_dot_product_attention(x, x, x, is_causal=bool(x.shape[1] > 1))
        if missing := -x.shape[1] % 4:
            x = F.pad(x, (0, 0, 0, missing))
        return x[-1:] if x.shape[0] > 1 else x

    check_every_size(model)


def test_one_query_sees_all_keys():
    def model(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=bool(q.shape[1] > 1))

    dims = {"q.1": (1, 8), "k.1": (1, 8)}
    fast = optimize(model, torch.zeros(2, 5, 4), torch.zeros(2, 6, 4), dims=dims)
    for queries, keys in [(1, 1), (1, 4), (3, 1), (3, 8)]:
        call = torch.randn(2, queries, 4), torch.randn(2, keys, 4)
        assert_close(fast(*call), model(*call))


def squeezes(x):
    return x[..., ::3].squeeze()


def broadcasts(x):
    return x[..., -2:] + torch.ones(2)


def changes_shape(x):
    return x.sum(0) if x.shape[2] - 1 == 1 else x * 2


def writes_through_a_reshape(x):
    y = x * 2
    y.transpose(0, 1).reshape(-1).zero_()
    return y


def loops(x):
    return sum(x[i] for i in range(len(x)))


def counts_from_either_end(x):
    return x[..., : x.shape[2] - 3] * 2


@pytest.mark.parametrize(
    "model",
    [squeezes, broadcasts, changes_shape, writes_through_a_reshape, loops, counts_from_either_end],
)
def test_a_refusal_names_the_line_and_ranges_that_work(model):
    with pytest.raises(
        sunward.InputError, match=r"test_ranges.py:\d+ it relies on .*x\.\d"
    ) as error:
        optimize(model, torch.zeros(2, 4, 6), dims=DIMS)
    working = ast.literal_eval(re.search("dims=({.*}) would work", str(error.value))[1])
    assert any(isinstance(size, tuple) for size in working.values())
    check_every_size(model, working)


def test_a_transformer_is_traced_once_for_each_path(monkeypatch):
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 20, "num_hidden_layers": 1}
    config = LlamaConfig(num_attention_heads=2, num_key_value_heads=1, use_cache=False, **sizes)
    model, traces, export = LlamaModel(config).eval(), [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: traces.append(1) or export(*a, **k))
    fast = optimize(model, torch.randint(20, (1, 5)), dims={"batch": (1, 4), "seq": (1, 40)})
    assert len(traces) <= 4  # It asks whether each of the two sizes is 1.
    for shape in [(1, 1), (3, 1), (4, 40)]:
        ids = torch.randint(20, shape)
        assert_close(fast(ids).last_hidden_state, model(ids).last_hidden_state)


def test_an_onnx_transposed_convolution_whose_phase_can_be_empty(tmp_path):
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 3], pads=[1, 1, 1, 1])
    inputs, outputs = [tensor("x", [1, 3, "h", "w"])], [tensor("y", None)]
    model = make_model([node], inputs, outputs, random_weights(0, w=(3, 4, 3, 3)))
    file = save_model(model, tmp_path / "model.onnx")
    fast = optimize(file, dims={"h": (1, 6), "w": (1, 6)})
    for shape in [(1, 1), (1, 6), (2, 1), (5, 4)]:
        x = torch.randn(1, 3, *shape).numpy()
        np.testing.assert_allclose(fast(x), reference(file, {"x": x})[0], atol=1e-5)
