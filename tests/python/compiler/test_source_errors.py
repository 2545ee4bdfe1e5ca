"""What PyTorch refuses while it runs, Sunward refuses, whatever becomes of the result."""

import pytest
import torch
import torch.nn.functional as F

import sunward
from interpreted import Traced, difference


def asserted(x, i):
    torch._assert_async((i >= 0).all(), "no negative numbers, please")
    return x * 2


def checked(x, i):
    torch._check(i.sum().item() * 2 + 1 > x.shape[0])
    return x * 2


def fixed_by_a_check(x, i):
    torch._check((last := i[-1].item()) == 2)
    return x[:last]


def unused_lookup(x, i):
    F.embedding(i, x)
    return x * 2


def unused_loss(x, i):
    F.cross_entropy(x, i)
    return x * 2


# Each takes the indices [1, 1, 2], and fails once the last is one of these.
MODELS = {
    "assertion": (asserted, [-1]),
    "check": (checked, [-9]),
    "check that fixes a size": (fixed_by_a_check, [1]),
    "one_hot": (lambda x, i: F.one_hot(i, 3), [-1, 3]),
    "unused lookup": (unused_lookup, [-1, 3]),
    "unused loss": (unused_loss, [-1, 3]),
    "sliced lookup": (lambda x, i: x[i][:1], [-4, 3]),
    "masked lookup": (lambda x, i: torch.where(i[:, None] < 3, x.index_select(0, i), 0), [-1, 3]),
    "gather": (lambda x, i: x.gather(1, i[None])[:, :2], [-1, 3]),
    "take": (lambda x, i: x.take(i)[0], [-10, 9]),
    "scatter": (lambda x, i: x.scatter(1, i[None], 7.0), [-1, 3]),
    "scatter_add": (lambda x, i: x.scatter_add(1, i[None], x), [-1, 3]),
    "index_add": (lambda x, i: x.index_add(0, i, x), [-1, 3]),
    "index_copy": (lambda x, i: x.index_copy(0, i[1:], x[1:]), [-1, 3]),
    "index_fill": (lambda x, i: x.index_fill(0, i - 3, 7.0), [-1, 6]),
    "max_unpool": (lambda x, i: F.max_unpool1d(x[:, :1], i[:, None], 3, output_size=[3]), [-1, 3]),
    "nll_loss": (lambda x, i: F.nll_loss(x, i, reduction="none")[0], [-1, 3]),
    "multi_margin_loss": (lambda x, i: F.multi_margin_loss(x, i), [-1, 3]),
    "binary_cross_entropy": (lambda x, i: F.binary_cross_entropy(i / 2, x[0].sigmoid()), [-1, 3]),
    "floor division": (lambda x, i: (7 // i)[0], [0]),
    "truncating division": (lambda x, i: torch.div(i + 5, i, rounding_mode="trunc"), [0]),
    "remainder": (lambda x, i: (i + 5) % i, [0]),
    "fmod": (lambda x, i: (i + 5).fmod(i), [0]),
}


def inputs_with(last):
    return [torch.linspace(-1, 1, 9).view(3, 3), torch.tensor([1, 1, last])]


@pytest.fixture(scope="module")
def traced():
    return Traced([(lambda *x, f=model: [f(*x)], inputs_with(2)) for model, _ in MODELS.values()])


@pytest.mark.parametrize(("number", "name"), list(enumerate(MODELS)))
def test_error(traced, number, name):
    model, bad_values = MODELS[name]
    assert difference(traced.run(number, inputs_with(2))[0], model(*inputs_with(2))) is None
    for value in bad_values:
        with pytest.raises((RuntimeError, IndexError)):
            model(*inputs_with(value))
        with pytest.raises(sunward.InputError):
            traced.run(number, inputs_with(value))


def test_compiled_code_gives_the_models_own_message():
    def model(x, i):
        return asserted(x, i) + unused_lookup(x, i) + checked(x, i) + 7 // i

    fast = sunward.optimize(model, *inputs_with(2), budget=0)
    for value, message in [(-1, None), (3, "index.* outside"), (0, "divided by zero")]:
        with pytest.raises(sunward.InputError, match=message):
            fast(*inputs_with(value))
    torch.testing.assert_close(fast(*inputs_with(1)), model(*inputs_with(1)))
    with pytest.raises(sunward.InputError, match="no negative numbers, please"):
        sunward.optimize(asserted, *inputs_with(2), budget=0)(*inputs_with(-1))
