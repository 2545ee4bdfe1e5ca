"""The comparison with a framework catches planted faults, and accuses no right model."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sunward
from sunward._trace import trace
from sunward._trace.listing import Request
from sunward._trace.pytorch_oracle import as_traced
from support import build

pytestmark = pytest.mark.usefixtures("seeded_inference")


def optimized(model, *example, **options):
    return sunward.optimize(model, *example, budget=0, knowledge="none", **options)


def mistraced(right, wrong):
    """As if an importer had read `right` as `wrong`."""
    return lambda x: wrong(x) if torch.compiler.is_exporting() else right(x)


def pairs(x):
    return x[:, 1:] + x[:, :-1]


FAULTS = {
    "random values": (lambda x: x[:, 1:] * 2, lambda x: x[:, :-1] * 2),
    "one huge value": (pairs, lambda x: pairs(x) + 1e-12 * x[:, 1:].flip(0)),
    "one NaN": (torch.relu, lambda x: torch.where(x > 0, x, 0)),
    "ties": (lambda x: x > 1, lambda x: x >= 1),
}


@pytest.mark.parametrize("trouble", FAULTS)
def test_zeros_hide_no_fault(trouble):
    with pytest.raises(sunward.VerificationError, match=f"PyTorch's on inputs with {trouble}"):
        optimized(mistraced(*FAULTS[trouble]), torch.zeros(8, 33))


def test_a_bf16_model_is_held_to_its_own_error():
    linear = nn.Linear(64, 64).bfloat16()
    x = torch.randn(8, 64).bfloat16()
    optimized(linear, x)
    with pytest.raises(sunward.VerificationError):
        optimized(mistraced(linear, lambda x: linear(x) * 1.04), x)


def test_a_small_output_is_not_hidden_by_a_large_one():
    right, wrong = torch.ones(16), torch.ones(16)
    right[0] = wrong[0] = 1e5
    wrong[9] = 1.01
    with pytest.raises(sunward.VerificationError):
        optimized(mistraced(lambda x: x * right, lambda x: x * wrong), torch.randn(4, 16))


def test_a_fault_in_the_state_shows_in_a_later_call():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            self.total.mul_(0.5 if torch.compiler.is_exporting() else 0.75).add_(x)
            return self.total * 2

    with pytest.raises(sunward.VerificationError, match="random values"):
        optimized(Total().eval(), torch.ones(4))


def test_ill_conditioned_outputs_are_not_accused():
    weight = torch.randn(40, 40)

    def model(x):
        y = x @ weight
        order = y.argsort(-1)
        return (
            *(y.argmax(-1), x.topk(5).indices, x.gather(1, order), y.floor(), y > y.mean()),
            *(F.layer_norm(x, (40,)), x / x.norm(dim=-1, keepdim=True), y.exp().sum(-1)),
            *(y.softmax(-1).log(), 1 / y, y.sin(), x.cumsum(-1), x.prod(-1), y.to(torch.int8)),
        )

    assert "PyTorch" in optimized(model, torch.zeros(6, 40)).report["verified_against"]


def test_attention_need_not_drop_a_nan_as_the_fused_kernel_does():
    optimized(lambda x: F.scaled_dot_product_attention(x, x, x), torch.randn(1, 4, 3, 8))


def test_zeros_are_an_example_for_a_norm():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.ReLU()).eval()
    x = torch.randn(1, 3, 12, 12)
    torch.testing.assert_close(optimized(net, x * 0)(x), net(x), atol=1e-4, rtol=1e-4)


def test_inputs_that_the_framework_refuses_are_left_out():
    table = torch.randn(5, 4)

    def model(place, scale):
        return table[(place * 4).long()] * scale

    example = torch.rand(6), torch.rand(6, 4)
    torch.testing.assert_close(optimized(model, *example)(*example), model(*example))


def test_autocast_is_held_to_its_own_precision():
    mlp, x = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32)), torch.randn(8, 32)
    with torch.autocast("cpu", torch.bfloat16):
        got = optimized(lambda x: x + mlp(x), x)(x)
        torch.testing.assert_close(got, x + mlp(x), atol=0.02, rtol=0.02)


def test_the_oracle_takes_the_path_that_was_traced():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    optimized(encoder, torch.randn(2, 5, 8), src_key_padding_mask=padding)
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("setting", ["high", "medium", "fp32_precision"])
def test_the_oracle_ignores_settings_for_coarser_products(setting, monkeypatch):
    backends = torch.backends
    # Importing PyTorch's samples of its operators, as another test does, freezes these settings.
    monkeypatch.setitem(
        backends.flags_frozen.__globals__, "__allow_nonbracketed_mutation_flag", True
    )
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul

    def precisions():
        return [operation.fp32_precision for operation in operations]

    default = precisions()
    try:
        if setting == "fp32_precision":
            backends.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision(setting)
        chosen = precisions()
        with as_traced():
            assert set(precisions()) <= {"ieee", "none"}
        assert precisions() == chosen != default
    finally:
        backends.fp32_precision = "none"
        torch.set_float32_matmul_precision("highest")
        for operation, precision in zip(operations, default, strict=True):
            operation.fp32_precision = precision
    assert backends.cudnn.rnn.fp32_precision == "tf32"


def test_jax_runs_in_fp64_and_on_drawn_inputs():
    import jax
    import jax.numpy as jnp

    def running(x):
        return jax.lax.scan(lambda total, row: (total + jax.nn.relu(row),) * 2, x[0], x)[1]

    zeros = jnp.zeros((3, 8), jnp.bfloat16)
    examples = trace(running, (zeros,), {}, Request()).listing.json["examples"]
    assert {own["exact"][0]["type"] for own in examples} == {"float64"}
    assert {"", "one NaN", "ties"} < {own["trouble"] for own in examples}

    def shifted(x):
        return x[1:] * 2 if isinstance(x, jax.core.Tracer) else x[:-1] * 2

    with pytest.raises(sunward.VerificationError, match="JAX's on inputs with random values"):
        optimized(shifted, jnp.zeros(8))


PRODUCT = """sunward graph 1
input x: f32[8, 32]
const w: f32[32, 16] = random(1, -1.0, 1.0)
y: f32[i < 8, j < 16] = sum(k < 32) x[i, k] * w[k, j]
output y
"""
SHIFT = "sunward graph 1\ninput x: f32[65]\ny: f32[i < 64] = 2.0 * x[i]\noutput y\n"


def edited_without_assertions(folder, graph, change=lambda text: text):
    """The model's file, and its only kernel as `optimize` takes it."""
    (model := folder / "model.graph").write_text(graph)
    [file] = (build(model, folder / "first").folder / "kernels").glob("*.tile")
    text, dropped = re.subn(r"(?m)^ *(tag|assert) .*\n", "", file.read_text())
    assert dropped > 0
    (mine := folder / "mine.tile").write_text(change(text))
    return model, {file.stem: mine}


def test_an_edit_without_assertions_is_held_to_the_models(tmp_path):
    model, kernels = edited_without_assertions(tmp_path, PRODUCT)
    assert optimized(model, kernels=kernels).report["kernels"][0]["verdict"] == "proved"
    model, kernels = edited_without_assertions(
        tmp_path, SHIFT, lambda text: re.sub(r"(?<=\* )(\w+)\[(.*?)\]", r"\1[63 - (\2)]", text)
    )
    with pytest.raises(sunward.VerificationError, match="follows from the model"):
        optimized(model, np.zeros(65, np.float32), kernels=kernels)


@pytest.mark.parametrize("how", ["flag", "mask", "module"])
def test_a_nan_that_pytorch_takes_from_the_future_is_not_required_behind_a_comparison(how):
    module = nn.MultiheadAttention(4, 1, batch_first=True).eval()
    seen = torch.ones(33, 33, dtype=torch.bool).tril()

    def model(x):
        if how == "module":
            y = module(x, x, x, attn_mask=~seen, is_causal=True, need_weights=False)[0]
        else:
            y = F.scaled_dot_product_attention(
                x, x, x, **({"is_causal": True} if how == "flag" else {"attn_mask": seen})
            )
        return x.masked_fill(y < 0, 0)

    assert optimized(model, torch.randn(4, 33, 4)).report["warnings"] == []


@pytest.mark.parametrize("rows", [7, 60])
def test_rows_that_tie_in_exact_numbers_may_all_be_the_largest(rows):
    def model(x):
        y = F.layer_norm(x, [5])
        return y == y.amax(0, keepdim=True), y < y.amax(0, keepdim=True)

    assert optimized(model, torch.zeros(rows, 5)).report["warnings"] == []
