import copy
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward

pytestmark = pytest.mark.filterwarnings("error:Sunward leaves")


@pytest.fixture
def model():
    torch.manual_seed(0)
    torch.compiler.reset()
    return nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3))


def test_other_shapes_and_changed_weights(model):
    fast = torch.compile(model, backend="sunward")
    with torch.no_grad():
        for batch in (2, 5, 2):
            x = torch.randn(batch, 6)
            assert_close(fast(x), model(x))
        model[0].weight.data[4, 2] += 1  # This changes no version counter.
        assert_close(fast(x), model(x))
        model[2].bias.numpy()[0] = 9
        assert_close(fast(x), model(x))


def test_frozen_weights_still_follow_ordinary_changes(model):
    fast = torch.compile(model, backend="sunward", options={"frozen": True})
    x = torch.randn(2, 6)
    with torch.no_grad():
        fast(x)
        model[0].weight.mul_(2)
        assert_close(fast(x), model(x))


def test_training_takes_the_same_steps(model):
    twin = copy.deepcopy(model)
    x = torch.randn(4, 6)
    for run, own in [(torch.compile(model, backend="sunward"), model), (twin, twin)]:
        optimizer = torch.optim.SGD(own.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            run(x).square().sum().backward()
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())


def test_what_is_not_supported_runs_in_pytorch_with_one_warning():
    fast = torch.compile(lambda x: torch.special.airy_ai(x) + 1, backend="sunward")
    x = torch.rand(5)
    with pytest.warns(UserWarning, match="airy_ai") as caught:
        results = [fast(x), fast(x)]
    assert len([w for w in caught if "Sunward" in str(w.message)]) == 1
    assert_close(results[1], torch.special.airy_ai(x) + 1)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="sunward", **options)


def test_outputs_have_pytorchs_strides_and_aliases():
    weight = torch.randn(4, 2, 1, 1)

    def function(x):
        y = nn.functional.conv2d(x, weight)
        head, row = y[:1], x[1]
        torch._dynamo.graph_break()
        head += 100
        row *= 2
        torch._dynamo.graph_break()
        return y, (x.sum(0) + 1).expand(2, -1, -1, -1), x.mT * 2

    fast = compiled(function)
    for form in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(2, 2, 3, 3).contiguous(memory_format=form)
        assert_close((fast(given := x.clone()), given), (function(x), x), check_stride=True)


def test_an_output_can_be_resized_after_a_break():
    def function(x):
        y = x * 2
        torch._dynamo.graph_break()
        return y.resize_(8)[:3]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert compiled(function)(torch.ones(3)).tolist() == [2, 2, 2]


def test_a_view_or_a_copy_by_each_calls_strides():
    def function(x):
        x.reshape(-1).add_(1)
        return x * 2

    fast = compiled(function, dynamic=True)
    for x in (torch.randn(3, 4), torch.randn(4, 3).t()):
        assert_close((fast(given := x.clone()), given), (function(x), x))


def test_inputs_that_overlap_on_a_later_call():
    fast = compiled(lambda x, y: x.mul_(2) + y)
    assert fast(torch.ones(4), torch.ones(4)).tolist() == [3] * 4
    base = torch.arange(1.0, 9.0)
    with pytest.warns(UserWarning, match="shares memory"):
        assert fast(base[:4], base[2:6]).tolist() == [8, 12, 11, 14]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("table", torch.arange(5.0))

    def forward(self, index):
        self.count += 1
        return self.table[index] + self.count


def test_pytorchs_own_error_comes_out_with_state_updated_once():
    torch.compiler.reset()
    models = [Counting(), Counting()]
    for model in models:
        fast = torch.compile(model, backend="sunward")
        for _ in range(2):
            with pytest.raises(IndexError):
                fast(torch.tensor([9]))
            fast(torch.tensor([1]))
    assert [model.count.item() for model in models] == [4, 4]


def test_a_missing_compiler_is_no_error(monkeypatch):
    def fail(*_, **__):
        raise sunward.Error("no C++ compiler")

    monkeypatch.setattr("sunward._torch_compile.optimize", fail)
    with pytest.warns(UserWarning, match="no C.. compiler"):
        assert compiled(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


def test_gradients_through_views_later_writes_and_twice():
    def function(x):
        y = x.sin() + 1
        head = y[:2]
        torch._dynamo.graph_break()
        return (head * 3).sum() + (y * y).sum(), y + 1, y.detach(), y

    def derivatives(run):
        x = torch.arange(4.0, requires_grad=True)
        loss, more, detached, _ = run(given := x * 1)
        assert not detached.requires_grad
        (first,) = torch.autograd.grad(loss + more.relu_().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), x), given

    assert_close(derivatives(compiled(function)), derivatives(function))

    x = torch.ones(2, requires_grad=True)
    y = compiled(lambda h: h * 2)(h := x + 1)
    h.mul_(5)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2]


def test_autocast_comes_and_goes_and_holds_backwards(model):
    def results(run, *, casts):
        with torch.autocast("cpu", torch.bfloat16, enabled=casts):
            y = run(x)
        return y, torch.autograd.grad(y.sum(), model[0].weight)

    fast, x = compiled(model), torch.randn(4, 6)
    for casts in (False, True, False):
        assert_close(results(fast, casts=casts), results(model, casts=casts))


def test_weights_on_a_device_are_compared_there(monkeypatch):
    monkeypatch.setattr("sunward._torch_compile.is_cuda", lambda _: True)
    weights = [nn.Parameter(torch.tensor([torch.nan, 1])), nn.Parameter(torch.tensor(2.0))]
    watch = sunward._torch_compile._Weights(weights, frozen=False)
    assert not watch.release_changed(weights)
    weights[1].data += 1
    assert watch.release_changed(weights)
    assert watch.places == [0]
