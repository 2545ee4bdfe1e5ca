"""Sizes from data, branches and loops in PyTorch and JAX models, against the frameworks."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional as F
from torch.testing import assert_close

import sunward
from interpreted import difference
from sunward import _core
from sunward._arrays import bits_of
from sunward._trace import trace
from sunward._trace.listing import Request
from support import sunward_text

pytestmark = pytest.mark.usefixtures("seeded_inference")
RAISED = (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError)


def optimize(model, *example, **options):
    return sunward.optimize(model, *example, budget=0, knowledge="none", **options)


def interpreted(model, *example, dims=None):
    """As `optimize`, but without the wait for a compiler."""
    listing = trace(model, example, {}, Request(dims or {}, only_counted=True)).listing
    request = (b"model", {}, [], {}, listing.text(), listing.buffers)
    return lambda *inputs: _core.interpret(request, list(map(bits_of, inputs)))


def matrices(rows=5):
    """Mixed signs, then none positive, all positive, ties, and a NaN."""
    x = torch.randn(rows, 4)
    with_nan = x.clone()
    with_nan[0, 1] = math.nan
    return [(own,) for own in (x, -x.abs(), x.abs() + 1, x.round(), with_nan)]


def with_numbers(*rows):
    return [(torch.randn(6, 3), torch.tensor(row)) for row in rows]


def reading_masks(x):
    mask = x > 0
    picked = x[mask], x[mask[:, 0]], x[:, mask[0]], x.masked_select(mask[:1])
    return *picked, x.nonzero(), *torch.where(mask), x[:, 0].argwhere(), x[mask].softmax(0)


def writing_masks(x):
    mask, y, z = x > 0, x.clone(), x.clone()
    y[mask] = x[mask].sqrt()
    y[:, mask[0]] = 7
    z[mask[:, 1]] += x[0]
    return y, z, x.masked_scatter(mask, torch.arange(20.0))


def counts_as_numbers(x):
    kept = x[x > 0]
    n = kept.shape[0]
    best = kept.topk(min(3, n)).values
    halves = kept[: n // 2], kept[-2:], kept[1::2], torch.ones(max(1, int(0.3 * len(kept))))
    return best, *halves, kept.sum() / (n + 1), kept * (n + 1) ** -0.5, torch.cat([kept, best])


def distinct(x):
    whole = x.nan_to_num().round().long()
    options = {"return_inverse": True, "return_counts": True}
    by_rows = whole.clamp(0, 1).unique(dim=0, **options)
    return *whole.unique(**options), *whole.unique_consecutive(**options), *by_rows, x.unique()


def plain_numbers(x):
    top, total, has_any = x.nan_to_num().max().item(), (x > 0).sum().item(), (x > 1).any().item()
    signed = total - 7
    results = x * top, x + signed, x * has_any, x > top / 2, torch.full((2,), signed // 2)
    return *results, x.clamp(max=top), x * float(x[1, 1]), x + math.floor(top), torch.tensor(total)


def offsets(x, i):
    a, b, _ = i.tolist()
    y = x.clone()
    y[a:b] = 0
    y[b] = x[0]
    return x[a:b], x[:a], x[b], x[i[0], 1:], y, x.narrow(0, abs(a), 2)


def sizes(x, i):
    a, b, _ = i.tolist()
    made = torch.arange(a), torch.zeros(a, b + 1), torch.arange(a - 3, b + 3), x.repeat(a, 1)
    return *made, x.topk(b, dim=0).values, F.pad(x, (0, a)), x[: int(i[0])]


def groups(x, i):
    parts = x.split(i.tolist())
    return *parts, torch.cat([part * (k + 1) for k, part in enumerate(parts)])


def histograms(x, i):
    repeated = x[:3].repeat_interleave(i, dim=0), i.repeat_interleave(i)
    return i.bincount(), i.bincount(x[0], minlength=4), *repeated, F.one_hot(i)


def needing_elements(x):
    kept = x[x > 0]
    return kept.max(), kept[0], kept[-1], kept.argmin()


def two_masks(x):
    return (x[x > 0.5] + x[x > 0],)


def branches(x):
    weight = x.T @ x

    def inner(y):
        return torch.cond(y[0, 0] > 1.2, torch.sin, torch.cos, (y,))

    chosen = torch.cond(x.sum() > 0, inner, lambda y: y @ weight, (x,))
    return chosen, torch.cond(x[0, 0] > 0, lambda: x[x > 1], lambda: x[0] * 2)


def until_small(x):
    def halved(y, turns):
        return y / 2, turns + 1

    return torch.while_loop(lambda y, _: y.max() > 0.1, halved, (x, torch.tensor(0)))


def counted_turns(x):
    limit = (x > 0).sum()
    return (torch.while_loop(lambda k, _: k < limit, lambda k, y: (k + 1, y + k), (0, x))[1],)


def over_rows(x):
    def step(total, row):
        return (total + row).tanh(), total * x[0]

    results = *scan(step, x[0] * 0, x, reverse=True), *scan(step, x[0] * 0, x.repeat(8, 1))
    return *results, map_rows(lambda row, y: row @ y.T, x, x * 2)


def python_branches(x):
    if x.sum() > 0:
        x = x[x[:, 0] > 1.2]
    elif x.max().item() <= 0:
        x = x.exp()
    kept = x[x > 1.5]
    return x * 2, kept.mean() if kept.numel() else x.new_zeros(())


def python_checks(x):
    assert x.max() > 0, "nothing is positive"
    if x.isnan().any():
        raise ValueError("there is a NaN")
    return (x + 1,)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 3)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 8), nn.SiLU(), nn.Linear(8, 4)) for _ in range(3)
        )

    def forward(self, x):
        weights, chosen = self.router(x.nan_to_num()).softmax(-1).topk(2)
        mask = F.one_hot(chosen, 3).permute(2, 1, 0)
        out = torch.zeros_like(x)
        for e, expert in enumerate(self.experts):
            slot, token = torch.where(mask[e])
            rows = x[None, token].reshape(-1, 4)
            out.index_add_(0, token, expert(rows) * weights[token, slot, None])
        return (out,)


def few_rows():
    return [*matrices(), *matrices(1), *matrices(9)]


CASES = {
    reading_masks: matrices,
    writing_masks: matrices,
    counts_as_numbers: matrices,
    distinct: matrices,
    plain_numbers: matrices,
    offsets: lambda: with_numbers([1, 4, 0], [-2, -1, 0], [4, 0, 0], [0, 6, 0], [5, 1, 0]),
    sizes: lambda: with_numbers([2, 3, 0], [0, 0, 0], [5, 6, 0], [1, 7, 0], [-1, 1, 0]),
    groups: lambda: with_numbers([1, 2, 2, 1], [0, 6, 0, 0], [1, 2, 2, 2], [7, -1, 0, 0]),
    histograms: lambda: with_numbers([1, 0, 2], [0, 0, 0], [7, 7, 1], [1, -1, 2]),
    needing_elements: lambda: matrices()[:4],
    two_masks: lambda: [*matrices()[2:4], (torch.arange(20.0).view(5, 4) / 10,)],
    branches: matrices,
    until_small: matrices,
    counted_turns: matrices,
    over_rows: matrices,
    python_branches: matrices,
    python_checks: matrices,
}
QUICK = {writing_masks, plain_numbers, offsets, groups, histograms, until_small, python_checks}


def compare(model, run, calls, same):
    """Where PyTorch raises, so must we."""
    for inputs in calls:
        try:
            with torch.compiler.set_stance("force_eager"):
                expected = model(*inputs)
        except RAISED:
            with pytest.raises(sunward.InputError):
                run(*inputs)
            continue
        for number, (got, want) in enumerate(zip(run(*inputs), expected, strict=True)):
            same(got, want, f"result {number} for {inputs}")


def same_bits(got, want, what):
    assert difference(got, want) is None, what


def same_tensors(got, want, what):
    assert_close(got, want, equal_nan=True, atol=1e-5, rtol=1e-4, msg=lambda m: f"{what}: {m}")


@pytest.mark.parametrize(
    "model", [m if m in QUICK else pytest.param(m, marks=pytest.mark.full) for m in CASES]
)
def test_interpreted(model):
    calls = CASES[model]()
    compare(model, interpreted(model, *calls[0]), calls, same_bits)


@pytest.mark.full
@pytest.mark.parametrize("model", CASES)
def test_compiled(model):
    calls = CASES[model]()
    compare(model, optimize(model, *calls[0]), calls, same_tensors)


@pytest.mark.full
@pytest.mark.parametrize("model", [reading_masks, writing_masks, python_branches, until_small])
def test_with_a_range(model):
    calls = few_rows()
    compare(model, optimize(model, *calls[0], dims={"batch": (1, 9)}), calls, same_tensors)


def test_experts_with_a_range_are_one_artifact(tmp_path):
    model, calls = Experts(), few_rows()
    optimize(model, *calls[0], dims={"batch": (1, 9)}).save(tmp_path / "experts")
    loaded = sunward.load(tmp_path / "experts")
    compare(model, lambda x: [loaded(x)], calls, same_tensors)


@pytest.mark.full
def test_equal_keys_are_ordered_by_position():
    fast = optimize(lambda x: x[x > 0].topk(min(30, (x > 0).sum().item())).indices, torch.randn(99))
    assert fast(torch.ones(99)).tolist() == list(range(30))


def test_a_capacity_can_be_set():
    fast = optimize(lambda n: torch.arange(n.item()), torch.tensor(3), dims={"count0": 5})
    assert fast.outputs[0].shape == (None,)
    assert fast(torch.tensor(5)).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(sunward.InputError, match="count0, outside its range 0:5"):
        fast(torch.tensor(6))


@pytest.mark.full
def test_the_command_takes_a_capacity(tmp_path):
    file = tmp_path / "net.py"
    file.write_text("import torch\ndef net():\n  return lambda x: x[x > 0], (torch.eye(4),)\n")
    sunward_text(
        "optimize", f"{file}:net", "--dim", "count0=6", "--budget", "0", "-o", tmp_path / "a"
    )
    fast = sunward.load(tmp_path / "a")
    assert fast(torch.eye(4) * 2).tolist() == [2] * 4
    with pytest.raises(sunward.InputError, match="count0"):
        fast(torch.ones(4, 4))


@pytest.mark.full
def test_a_rank_that_the_data_would_change_is_refused_at_the_call():
    run = optimize(lambda x: x.nonzero().squeeze(), torch.ones(3))
    assert run(torch.tensor([1.0, 0, 1])).tolist() == [0, 2]
    with pytest.raises(sunward.InputError, match="squeeze"):
        run(torch.tensor([1.0, 0, 0]))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.was_positive = None

    def forward(self, x, keeps_a_flag=False):
        if x.sum() > 0:
            self.total += x
        if keeps_a_flag:
            self.was_positive = bool(x.sum() > 0)
        return x * self.total


@pytest.mark.full
def test_one_side_of_a_branch_may_update_state():
    model, twin = Remembering(), Remembering()
    fast = optimize(model, -torch.ones(3))
    for x in torch.randn(6, 3):
        assert_close(fast(x), twin(x))
        assert_close(model.total, twin.total)
    with pytest.raises(sunward.InputError, match="other values in Python"):
        optimize(model, torch.ones(3), True)


def endless(x):
    while x.sum() > 1:
        x = x / 2
    return x


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "words"),
    [
        (endless, r"branches on a tensor's data at .*test_traced_flow.py:\d+"),
        (lambda x: -x if x.sum() > 0 else x.long(), "type and rank must be fixed"),
        (lambda x: -x if x.sum() > 0 else torch.rand(3), "random numbers are not supported"),
        (lambda x: x if x.sum() > 0 else -x, "shares memory with another tensor on one side"),
    ],
)
def test_refusals(model, words):
    with pytest.raises(sunward.InputError, match=words):
        optimize(model, torch.ones(3))


@pytest.mark.parametrize(
    "kind", [nn.LSTM, *(pytest.param(k, marks=pytest.mark.full) for k in (nn.GRU, nn.RNN))]
)
def test_a_recurrent_layer_takes_a_range_of_lengths(kind):
    model = kind(3, 4, batch_first=True, bidirectional=kind is nn.GRU)
    fast = optimize(model, torch.randn(2, 7, 3), dims={"seq": (1, 5000)})
    for steps in 1, 2, 40, 5000:
        x = torch.randn(2, steps, 3)
        assert_close(fast(x), model(x), atol=1e-5, rtol=1e-4)


def in_jax(*inputs):
    x, n = inputs

    def step(total, row):
        total = lax.cond(row.sum() > 0, jnp.tanh, jnp.sin, total + row)
        return total, total * 2

    chosen = lax.switch(n, [jnp.negative, jnp.exp, lambda y: y @ y.T @ y], x)
    halved = lax.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, x)
    added = lax.fori_loop(0, n, lambda k, total: total + x[k], x[0])
    long = lax.scan(step, x[0], jnp.tile(x, (8, 1)), reverse=True)
    return chosen, halved, added, *long, *lax.scan(step, x[0], x[:0])


@pytest.mark.parametrize("build", [interpreted, pytest.param(optimize, marks=pytest.mark.full)])
def test_jax(build):
    calls = [(x.numpy(), np.int32(n)) for (x,), n in zip(matrices(), (2, 0, 1, 9, -1), strict=True)]
    calls = [tuple(map(jnp.asarray, inputs)) for inputs in calls]
    run, model = build(in_jax, *calls[0]), jax.jit(in_jax)
    for inputs in calls:
        for got, want in zip(run(*inputs), model(*inputs), strict=True):
            assert difference(np.asarray(got), np.asarray(want)) is None


def test_the_bound_of_a_scan_counts_every_step():
    def model(weight, xs):
        return lax.scan(lambda state, x: (jnp.tanh(state @ weight + x),) * 2, xs[0], xs)[1]

    found = sunward.bound(model, jnp.ones((8, 8)), jnp.ones((100, 2, 8))).to_dict()
    assert found["contraction_flops"] == 100 * 2 * 2 * 8 * 8
