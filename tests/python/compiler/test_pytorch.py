"""PyTorch models: their inputs, outputs, state, ranges and refusals."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward

pytestmark = pytest.mark.usefixtures("seeded_inference")


@dataclass
class Answer:
    scores: torch.Tensor
    note: str


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(6, 5), nn.ReLU())

    def forward(self, batch, scale=1.0, *, extra=None):
        total = self.head(batch["a"] + batch["b"][0]) * scale + extra
        return {"answer": Answer(total, "done"), "none": None, "same": [extra, extra]}


def test_nested_inputs_and_outputs(tmp_path):
    model = Nested()
    batch, extra = {"a": torch.randn(2, 6), "b": [torch.randn(6)]}, torch.randn(5)
    fast = sunward.optimize(model, batch, 2.0, extra=extra, budget=0)
    assert fast.report["verified_against"] == ["fp64 interpreter", "PyTorch"]
    assert "head.0" in [kernel["name"] for kernel in fast.report["kernels"]]

    other = {"b": [torch.randn(6)], "a": torch.randn(2, 6)}
    found, expected = fast(extra=extra, scale=2.0, batch=other), model(other, 2.0, extra=extra)
    assert (found["answer"].note, found["none"]) == ("done", None)
    assert_close(
        [found["answer"].scores, found["same"]], [expected["answer"].scores, [extra, extra]]
    )

    fast.save(tmp_path / "saved")
    loaded = sunward.load(tmp_path / "saved")
    flat = loaded(
        {"batch.a": other["a"].numpy(), "batch.b.0": other["b"][0].numpy(), "extra": extra.numpy()}
    )
    np.testing.assert_array_equal(flat[0], found["answer"].scores.numpy())

    with pytest.raises(sunward.InputError, match=r"'scale' is 3\.0"):
        fast(batch, 3.0, extra=extra)
    with pytest.raises(sunward.InputError, match="was given"):
        fast(batch, 2.0)
    with torch.enable_grad(), pytest.raises(sunward.InputError, match="gradients"):
        fast(batch, 2.0, extra=extra.requires_grad_())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("count", torch.zeros(()))
        self.memory = torch.zeros(4)

    def forward(self, x):
        self.count += 1
        self.memory = self.memory.flip(0) + x[0]
        return self.norm(x.mul_(2)) * self.count + self.memory


def test_state_moves_as_it_does_in_pytorch():
    model = Stateful()
    twin = copy.deepcopy(model)
    fast = sunward.optimize(model, torch.randn(3, 4), budget=0)
    assert fast.report["mode"] == "train"
    assert_close(model.state_dict(), twin.state_dict())
    for _ in range(3):
        x = torch.randn(4, 3).t()
        given = x.clone()
        assert_close(fast(given), twin(x))
        assert_close(given, x)
    assert_close(model.state_dict(), twin.state_dict())


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(20, 16), nn.Linear(16, 48)

    def forward(self, ids, positions, cache):
        query, key, value = self.mix(self.table(ids)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        cache[0].index_copy_(2, positions, key)
        cache[1].index_copy_(2, positions, value)
        seen = torch.arange(12) <= positions[:, None]
        return nn.functional.scaled_dot_product_attention(query, *cache, attn_mask=seen)


def test_a_decoder_fills_its_cache_in_place_for_any_length():
    model = Decoder()
    ours, theirs = ([torch.zeros(1, 2, 12, 8) for _ in range(2)] for _ in range(2))
    ids = torch.randint(20, (1, 12))
    dims = {"ids.1,positions.0": (1, 9)}
    fast = sunward.optimize(model, ids[:, :4], torch.arange(4), ours, dims=dims, budget=0)
    assert fast.states == ("cache.0", "cache.1")
    for start, end in [(0, 9), (9, 10), (10, 12)]:
        step = ids[:, start:end], torch.arange(start, end)
        assert_close(fast(*step, ours), model(*step, theirs))
    assert_close(ours, theirs)
    with pytest.raises(sunward.InputError, match="outside its range 1:9"):
        fast(ids, torch.arange(12), ours)


def test_a_cache_that_is_also_returned_is_copied_only_for_that():
    def model(cache, position, row):
        return cache.index_copy_(0, position, row)

    ours, theirs = torch.zeros(9, 4), torch.zeros(9, 4)
    step = torch.tensor([3]), torch.randn(1, 4)
    fast = sunward.optimize(model, ours, *step, budget=0)
    assert_close([fast(ours, *step), ours], [model(theirs, *step), theirs])
    # The first checks the position.
    assert [kernel["family"] for kernel in fast.report["kernels"]] == ["map", "ordered", "map"]


@pytest.mark.full
def test_one_artifact_serves_a_range_of_batches_and_lengths():
    model = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    fast = sunward.optimize(
        model, torch.randn(1, 5, 16), dims={"batch": (1, 4), "seq": (1, 40)}, budget=0
    )
    assert fast.inputs[0].shape == (None, None, 16)
    for shape in [(1, 1, 16), (4, 40, 16), (3, 17, 16)]:
        x = torch.randn(shape)
        assert_close(fast(x), model(x))


def test_a_bound_needs_no_weights():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(32768, 32768, bias=False) for _ in range(8)))
        x = torch.empty(1, 32768)
    found = sunward.bound(model, x).to_dict()
    assert (found["contraction_flops"], found["bytes_read"]) == (
        2 * 8 << 30,
        4 * ((8 << 30) + 32768),
    )
    assert [layer["name"] for layer in found["layers"]] == list("01234567")
    with pytest.raises(sunward.InputError, match="meta device"):
        sunward.optimize(model, x)


class Refused(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, x):
        if self.kind == "missing":
            return torch.special.bessel_j0(x) + torch.special.airy_ai(x)
        return sum(element for element in x[x > 0])


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("missing", r"airy_ai.default' at .*test_pytorch.py:\d+\n.*bessel_j0.default' at"),
        ("loop", r"test_pytorch.py:\d+ .*for element in.* depends on a tensor's data"),
    ],
)
def test_what_is_refused_is_named_with_its_line(kind, words):
    with pytest.raises(sunward.InputError, match=words):
        sunward.optimize(Refused(kind), torch.randn(4), budget=0)


def test_another_order_of_a_dict_is_refused_only_if_it_matters():
    a, b = torch.zeros(2), torch.ones(2)
    by_key = sunward.optimize(lambda batch: batch["a"] - batch["b"], {"a": a, "b": a}, budget=0)
    assert_close(by_key({"b": b, "a": a}), a - b)

    def joined(**batch):
        return torch.cat(list(batch.values()))

    in_order = sunward.optimize(joined, b=a, a=a.clone(), budget=0)
    assert_close(in_order(b=b, a=a), joined(b=b, a=a))
    with pytest.raises(sunward.InputError, match="order of its inputs"):
        in_order(a=a, b=b)


def test_one_tensor_given_twice_is_refused_only_if_that_matters():
    x, attention = torch.randn(3, 4), nn.MultiheadAttention(4, 2).eval()
    assert_close(sunward.optimize(attention, x, x, x, budget=0)(x, x, x), attention(x, x, x))
    fast = sunward.optimize(lambda q, k: q * 2 if q is k else q + 3 * k, x * 0, x * 0, budget=0)
    assert_close(fast(x, x.clone()), 4 * x)
    with pytest.raises(sunward.InputError, match="given twice"):
        fast(x, x)


def test_a_fixed_argument_that_has_changed_since_is_refused():
    x, kept = torch.ones(2), {1}
    fast = sunward.optimize(lambda x, kept: x * len(kept), x, kept, budget=0)
    assert_close(fast(x, kept), x)
    kept.add(2)
    with pytest.raises(sunward.InputError, match="'kept' is"):
        fast(x, kept)


def test_evenly_spaced_numbers_are_pytorchs_own():
    def sampled(video):
        steps = torch.linspace(-1, 1, 20) + torch.arange(-1, 1, 0.1) + torch.logspace(0, 1, 20)
        return video[torch.linspace(0, 62, 15).long()], steps + video[:20]

    video = torch.randn(63)
    assert_close(sunward.optimize(sampled, video, budget=0)(video), sampled(video), rtol=0, atol=0)
