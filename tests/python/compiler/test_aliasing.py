"""Tensors that share memory, and programs whose meaning depends on strides, under `optimize`."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward

pytestmark = pytest.mark.usefixtures("seeded_inference")


def build(model, *example, **options):
    return sunward.optimize(model, *example, budget=0, knowledge="none", **options)


def double_then_add(x, y):
    return x.mul_(2) + y


def test_a_written_input_must_share_no_element(tmp_path):
    fast = build(double_then_add, torch.ones(4), torch.ones(4))
    fast.save(tmp_path / "saved")
    loaded = sunward.load(tmp_path / "saved")
    for run, base in [(fast, torch.arange(8.0)), (loaded, np.arange(8, dtype="f"))]:
        for x, y in [(base[:4], base[2:6]), (base[::2], base[4:]), (base[:4],) * 2]:
            with pytest.raises(sunward.InputError, match=r"updates 'x' .* shares memory with 'y'"):
                run(x, y)
        assert run(base[::2], base[1::2]).tolist() == [1, 7, 13, 19]
        assert base.tolist() == [0, 1, 4, 3, 8, 5, 12, 7]
    with pytest.raises(sunward.InputError, match="at one address"):
        fast(torch.ones(1).expand(4), torch.ones(4))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x):
        self.total += x.mul_(2) * self.scale
        return self.total[1:]


def test_inputs_and_outputs_that_are_the_models_own():
    model = Accumulator()
    fast = build(model, torch.ones(4))
    for name in ("total", "scale"):
        with pytest.raises(sunward.InputError, match=f"'{name}'"):
            fast(getattr(model, name))
    first = fast(torch.ones(4))
    fast(torch.ones(4))
    assert first.tolist() == [4, 4, 4]

    model.scale = model.total[:1].expand(4)
    with pytest.raises(sunward.InputError, match=r"'total' .* shares memory with 'scale'"):
        build(model, torch.ones(4))


def with_views(x):
    y = x * 2
    return x, x.t()[1:], x.flatten(), x.contiguous(), y[1:], y[:-1].t(), y, y


@pytest.mark.parametrize("dims", [None, {"batch": (3, 9)}])
def test_outputs_share_memory_as_in_pytorch(dims):
    fast = build(with_views, torch.randn(4, 3), dims=dims)
    rows = 6 if dims else 4
    for x in [torch.randn(rows, 3), torch.randn(3, rows).t()]:
        found, expected = fast(given := x.clone()), with_views(x)
        assert found[0] is given
        assert found[-1] is found[-2]
        for i, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            ours += i
            theirs += i
        assert_close(found, expected)


def test_a_write_to_what_may_be_a_copy_holds_for_the_examples_strides():
    def model(x):
        return x.reshape(-1).add_(1), x * 2

    rows, columns = torch.randn(3, 4), torch.randn(4, 3).t()
    for x, other in [(rows, columns), (columns, rows)]:
        fast = build(model, x)
        assert_close(fast(x.clone()), model(x.clone()))
        with pytest.raises(sunward.InputError, match="how 'x' lies in memory"):
            fast(other)

    def harmless(x):
        return (x * 2).reshape(-1).add_(1)

    assert_close(build(harmless, rows)(columns), harmless(columns))


@pytest.mark.parametrize(
    "change", [torch.Tensor.t_, lambda x: x.unsqueeze_(0), lambda x: setattr(x, "data", x + 1)]
)
def test_changed_metadata_of_an_input_is_refused(change):
    def model(x):
        change(x)
        return x * 2

    with pytest.raises(sunward.InputError, match="shape, strides or memory of 'x'"):
        build(model, torch.randn(3, 3))
