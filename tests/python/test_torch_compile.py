import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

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
    fast = torch.compile(lambda x: x.digamma() + 1, backend="sunward")
    x = torch.rand(5)
    with pytest.warns(UserWarning, match="digamma") as caught:
        results = [fast(x), fast(x)]
    assert len([w for w in caught if "Sunward" in str(w.message)]) == 1
    assert_close(results[1], x.digamma() + 1)
