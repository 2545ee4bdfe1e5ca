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


def test_other_shapes_and_changed_weights(model, builds):
    fast = torch.compile(model, backend="sunward")
    with torch.no_grad():
        for batch in (2, 5, 2, 3, 3000):
            x = torch.randn(batch, 6)
            assert_close(fast(x), model(x))
        model[0].weight.data[4, 2] += 1  # This changes no version counter.
        assert_close(fast(x), model(x))
        model[2].bias.numpy()[0] = 9
        assert_close(fast(x), model(x))
    assert len(builds) == 2  # For the first shape, and for all others.


def test_a_convolutions_packed_weights_never_go_stale(builds):
    net, x = nn.Conv2d(2, 3, 2), torch.randn(1, 2, 4, 4)
    fast = compiled(net)
    with torch.no_grad():
        for _ in range(3):
            assert_close(fast(x), net(x))
            net.weight.numpy()[1, 0, 1, 1] += 1
    assert len(builds) == 2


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

    monkeypatch.setattr("sunward._core.optimize", fail)
    with pytest.warns(UserWarning, match="no C.. compiler"):
        assert compiled(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore:(?s)Sunward leaves.*create_graph")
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


def test_integers_as_inputs_and_outputs_and_sizes_past_the_range(builds):
    def function(x, n):
        y = ((x * n).flatten().view(x.size()[:1] + x.size()[1:]) + torch.arange(x.shape[1])).t()
        return y, y[1:], x.shape[1] * 2 + n, x[:, 1:]

    fast = compiled(function, dynamic=True)
    for length, n, count in [(5, 7, 1), (4000, 0, 1), (6, -4, 2), (9000, 2, 3), (7, -9, 3)]:
        x = torch.randn(3, length)
        got = fast(x, n)
        assert_close(got, function(x, n), check_stride=True)
        assert got[1].data_ptr() == got[0][1:].data_ptr()
        assert got[3].data_ptr() == x[:, 1:].data_ptr()
        assert len(builds) == count


def test_sizes_that_were_equal_may_part(builds):
    def marked(length):
        torch._dynamo.mark_dynamic(x := torch.randn(length), 0)
        return x

    fast = compiled(lambda x, y: torch.cat([x, y * 2]))
    for sizes in [(4, 4), (6, 6), (3, 5), (9, 2)]:
        x, y = map(marked, sizes)
        assert_close(fast(x, y), torch.cat([x, y * 2]))
    assert len(builds) == 2


def test_writes_that_nothing_else_sees_stay_in_one_artifact(builds):
    def function(x):
        y = x + 1
        y += x
        y[:, 1] = 7
        return nn.functional.relu(y, inplace=True) * 2

    x = torch.randn(3, 4)
    assert_close(compiled(function)(x), function(x))
    assert len(builds) == 1


def test_a_shape_that_is_changed_in_place():
    def function(x):
        y = (x + 1).sum(0)
        before = y * 2
        return before, y.unsqueeze_(1) + x[0]

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="changed in place"):
        assert_close(compiled(function)(x), function(x))


def test_autocast_inside_the_graph(model):
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = model[0](x)
        return y, model[0](x)

    with torch.no_grad():
        x = torch.randn(2, 6)
        assert_close(compiled(function)(x), function(x))
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("dynamic", [None, pytest.param(True, marks=pytest.mark.full)])
def test_generate_compiles_for_one_prompt_and_one_token(dynamic, builds):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 64, "initializer_range": 0.3}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()
    prompts = [torch.randint(3, 64, (1, length)) for length in (5, 3, 70)]

    def tokens():
        return [llama.generate(ids, min_new_tokens=4, max_new_tokens=4) for ids in prompts]

    expected = tokens()
    llama.forward = compiled(llama.forward, dynamic=dynamic)
    assert_close(tokens(), expected)
    assert len(builds) == 2
