"""What a model changes on a call is reproduced, or refused by name, and tracing changes nothing."""

import collections
import copy
import functools
import itertools
import random
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward

pytestmark = pytest.mark.usefixtures("seeded_inference")

TOTAL = torch.zeros(3)
CALLS = 0


def build(model, *example, **options):
    return sunward.optimize(model, *example, budget=0, knowledge="none", **options)


class Keeping(nn.Module):
    """A module with these attributes, whose call is `step(self, x)`."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def in_containers():
    def step(self, x):
        h, c = self.pair
        self.pair = (h + x, c * 0.5 + h)
        self.window.append(x * 3)
        self.history = [*self.history[1:], x]
        self.named["sum"] += x
        self.box.value = self.box.value - x
        return h + c + sum(self.window) + self.history[0] + self.named["sum"] * self.box.value

    zeros = torch.zeros(3)
    return Keeping(
        step,
        pair=(zeros, zeros),
        window=collections.deque([zeros] * 2, maxlen=2),
        history=[zeros] * 2,
        named={"sum": torch.ones(3)},
        box=types.SimpleNamespace(value=torch.ones(1).expand(3)),
    )


def shared_and_parameters():
    def step(self, x):
        self.first.total.add_(x)
        self.left.mul_(2)
        self.right.add_(x)
        self.weight.data += 1
        old = self.scale.data
        self.scale.data = self.scale * 0.5 + x
        return self.second.total * self.weight + self.scale * old + self.left - self.right

    first, second, halves = nn.Module(), nn.Module(), torch.ones(3, 2)
    first.register_buffer("total", torch.zeros(3))
    second.register_buffer("total", first.total)
    weights = {name: nn.Parameter(torch.ones(3)) for name in ("weight", "scale")}
    halves = {"left": halves[:, 0], "right": halves[:, 1]}
    return Keeping(step, first=first, second=second, **halves, **weights)


def in_a_closure():
    total, norm = torch.zeros(3), nn.BatchNorm1d(1)

    def step(x, memory=[torch.ones(3)]):  # noqa: B006, B008
        nonlocal total
        total = total + x
        memory[0] = memory[0] * 2
        return total * memory[0] + norm(x[:, None])[:, 0] + norm.running_mean

    return step


@pytest.mark.parametrize("make", [in_containers, shared_and_parameters, in_a_closure])
def test_tensors_of_state_are_followed_wherever_they_are(make):
    ours, theirs = make(), make()
    fast = build(ours, torch.randn(3))
    calls = [fast, fast, ours, fast]  # The state is the model's own, so the two may take turns.
    steps = [(call(x := torch.randn(3)), theirs(x)) for call in calls]
    assert_close(*zip(*steps, strict=True))


def test_setting_data_does_not_reach_the_users_weights():
    def step(self, x):
        self.weight.data = self.weight.data.to(x.device)
        return x * self.weight

    model = Keeping(step, weight=nn.Parameter(torch.ones(3)))
    address = model.weight.data_ptr()
    assert build(model, torch.ones(3)).states == ()
    assert (model.weight.dtype, model.weight.data_ptr()) == (torch.float32, address)


def test_a_global_tensor():
    def step(x):
        global TOTAL
        TOTAL = TOTAL + x
        return TOTAL

    start = TOTAL
    fast = build(step, x := torch.ones(3))
    assert start is TOTAL
    results = [fast(x), fast(x)]
    assert [y[0].item() for y in (start, *results, TOTAL)] == [0, 1, 2, 2]


def test_state_that_the_user_resets():
    def step(self, x):
        self.h = self.h + x
        return self.h * 2

    model, x = Keeping(step, h=torch.zeros(3)), torch.ones(3)
    fast = build(model, x)
    assert fast.states == ("h",)
    fast(x)
    model.h = torch.full((3,), 10.0)
    assert fast(x).tolist() == [22] * 3
    model.h = None
    with pytest.raises(sunward.InputError, match="'h' is of type NoneType"):
        fast(x)


def previous(self, x):
    y = x if self.kept is None else x + self.kept
    self.kept = x.clone()
    return y


def first_frame(self, x):
    if self.kept is None:
        self.kept = x.clone()
    return x - self.kept


def late_counter(self, x):
    self.kept += 1
    return x * (self.kept > 100)


def first_call_differs(self, x):
    y, self.kept = x * self.kept, 2
    return y


def growing(self, x):
    self.kept = torch.cat([self.kept, x])
    return self.kept.sum()


def counting_globally(_, x):
    global CALLS
    CALLS += 1
    return x + CALLS


def only_when_not_exported(self, x):
    self.kept += not torch.compiler.is_compiling()
    return x * (self.kept > 100)


def add_to_array(self, x):
    self.kept[0] += 1
    return x * float(self.kept[0])


@pytest.mark.parametrize(
    ("step", "kept", "name"),
    [
        (previous, None, "kept"),
        (first_frame, None, "kept"),
        (late_counter, 0, "kept"),
        (first_call_differs, 1, "kept"),
        (only_when_not_exported, 0, "kept"),
        (growing, torch.zeros(3), "kept"),
        (add_to_array, np.zeros(2), "kept"),
        (counting_globally, None, "CALLS"),
        (lambda self, x: self.kept.append(x) or x * len(self.kept), [], "kept"),
        (lambda self, x: x * self.kept.random(), np.random.default_rng(0), "kept"),
        (lambda self, x: x * next(self.kept), itertools.count(), "kept"),
        (lambda self, x: x * random.random(), None, "Python's random"),
        (lambda self, x: x * np.random.rand(), None, "NumPy's random"),
        (lambda self, x: x + self.kept.t_(), torch.eye(3), "kept"),
    ],
)
def test_other_state_is_refused_by_name_and_left_alone(step, kept, name):
    def seen():
        generators = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
        next_number = copy.deepcopy(kept).random() if hasattr(kept, "random") else None
        return repr(vars(model)), CALLS, generators, next_number

    model, x = Keeping(step, kept=kept), torch.randn(3)
    before = seen()
    with pytest.raises(sunward.InputError, match=name):
        build(model, x)
    assert model.kept is kept
    assert seen() == before


def test_states_that_become_one_and_are_then_written_are_refused():
    def step(self, x):
        self.a += x
        self.a = self.b = self.a + self.b
        return self.a

    with pytest.raises(sunward.InputError, match="'a', 'b'"):
        build(Keeping(step, a=torch.zeros(3), b=torch.zeros(3)), torch.ones(3))


def test_a_changed_argument_is_refused():
    def step(x, cache):
        cache.length += 1
        return x + cache.keys[cache.length]

    cache = types.SimpleNamespace(keys=torch.randn(4), length=0)
    with pytest.raises(sunward.InputError, match=r"cache\.length"):
        build(step, torch.randn(3), cache)


def test_caches_compile_and_stored_results_are_kept():
    def step(self, x):
        if self.mask is None:
            self.mask, self.size = x.new_ones(3, 3).tril(), 3
        self.attention = (self.layer(x) * self.mask).softmax(-1)
        return self.attention @ x

    with pytest.warns(FutureWarning):
        layer = nn.utils.weight_norm(nn.Linear(3, 3))
    model, features = Keeping(step, mask=None, layer=layer), {}
    layer.register_forward_hook(lambda _, __, y: features.update(hidden=y))
    fast = build(model, torch.randn(3, 3))
    assert (model.mask, features, fast.states) == (None, {}, ())
    found = fast(x := torch.randn(3, 3)), model.attention, features["hidden"]
    assert_close(found, (model(x), model.attention, features["hidden"]))


def test_no_stand_in_stays_in_a_memoized_function():
    mask = functools.cache(lambda size: torch.ones(size, size).tril())

    def model(x):
        return torch.vmap(torch.dot)(x, mask(3))

    assert_close(build(model, x := torch.randn(3, 3))(x), model(x))


def test_a_table_must_not_depend_on_earlier_sizes():
    def with_table(table_for):
        def step(self, x):
            if self.table is None or len(self.table) < len(x):
                self.table = table_for(x.shape[0])
            return x + self.table[: x.shape[0]]

        return build(Keeping(step, table=None), torch.randn(3), dims={"batch": (2, 9)})

    assert with_table(torch.arange)(torch.zeros(5)).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(sunward.InputError, match=r"'table'.*sizes of earlier calls"):
        with_table(lambda n: torch.arange(n) / n)


def test_a_call_in_other_modes_is_refused():
    model, x = nn.Linear(8, 8), torch.randn(2, 8)
    plain = build(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        cast = build(model, x)
        assert_close(cast(x), model(x))
        with pytest.raises(sunward.InputError, match="called with autocast"):
            plain(x)
    with pytest.raises(sunward.InputError, match="called with no autocast"):
        cast(x)


def test_state_in_inference_mode():
    with torch.inference_mode():
        ours, theirs = shared_and_parameters(), shared_and_parameters()
        fast = build(ours, x := torch.randn(3))
        assert_close([fast(x), fast(x)], [theirs(x), theirs(x)])


def test_a_jax_function_may_cache_but_not_count():
    jnp = pytest.importorskip("jax.numpy")
    memory, x = {"calls": 0}, jnp.ones(3)

    def counting(x):
        memory["calls"] += 1
        return x * memory["calls"]

    with pytest.raises(sunward.InputError, match=r"memory\.calls"):
        build(counting, x)
    fast = build(lambda x: x * memory.setdefault("table", np.arange(3.0)), x)
    assert (fast(x).tolist(), memory) == ([0, 1, 2], {"calls": 0})


def test_a_flag_that_is_reset_with_the_state_is_noticed():
    def step(self, x):
        self.total = x.clone() if self.first else self.total + x
        self.first = False
        return self.total * 1

    model, x = Keeping(step, total=torch.zeros(3), first=False), torch.ones(3)
    fast = build(model, x)
    assert_close(fast(x), x)
    model.first = True
    with pytest.raises(sunward.InputError, match="'first' was False"):
        fast(x)
    model(x)
    assert_close(fast(x), 2 * x)
