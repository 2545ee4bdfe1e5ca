"""The state beside the model comes back whole, or its omission is refused."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from checkpointing import train
from sunward import InputError
from sunward._checkpoint.window import Pace
from sunward.checkpoint import Checkpointer
from training_loops import assert_identical

Adam = torch.optim.Adam


def network():
    return nn.Sequential(nn.Dropout(0.3), nn.Linear(8, 8))


def job(model, optimizer, train_step, extra, *others):
    def state():
        return [own.state_dict() for own in (model, optimizer, *others)]

    return SimpleNamespace(**locals())


def backward(model):
    model(torch.randn(6, 8)).square().mean().backward()


def update(*optimizers):
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def held_inside():
    """Others hold the average's tensors and the generator. The last row is only a view of data."""
    model, average, data = network(), network(), nn.Linear(8, 20).requires_grad_(False)
    data.weight.copy_(torch.arange(160.0).view(20, 8))
    optimizer, generator = Adam(model.parameters()), torch.Generator().manual_seed(1)
    held = {"average": average.state_dict(), "random": [generator], "row": data.weight[0]}
    data.bias.zero_()

    def train_step(step):
        model(held["row"] * torch.rand(8, generator=generator)).sum().backward()
        update(optimizer)
        held["row"] = data.weight[step]
        for name, own in model.state_dict().items():
            held["average"][name].lerp_(own, 0.1)

    return job(model, optimizer, train_step, {"held": held}, average, data)


def head_in_extra():
    """Its optimizer and schedule are left out, and it accumulates, freezes and stops dropping."""
    model, head = network(), network()
    optimizer, second = Adam(model.parameters()), Adam(head.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(second, 2)

    def train_step(step):
        head.train(head.training and step != 2)
        if step == 3:
            head[1].bias.requires_grad_(False)
        backward(nn.Sequential(model, head))
        if step % 4 == 3:
            update(optimizer, second)
            schedule.step()

    return job(model, optimizer, train_step, {"head": head}, head, second)


def two_updates():
    model = network()
    optimizer = Adam(model.parameters())

    def train_step(_):
        for _ in range(2):
            backward(model)
            update(optimizer)

    return job(model, optimizer, train_step, {})


@pytest.mark.filterwarnings("ignore:the weights are changed")
@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("make", [held_inside, head_in_extra, two_updates])
def test_a_resumed_run_has_the_bits_of_an_undisturbed_one(make, closes, folder):
    torch.manual_seed(0)
    loop = make()
    for step in range(13):
        loop.train_step(step)
    expected = copy.deepcopy(loop.state())
    for seed, steps in enumerate([6, 13]):
        torch.manual_seed(seed)
        train(loop := make(), folder, steps, 3, closes)
    assert_identical(loop.state(), expected)


@pytest.mark.parametrize("kind", ["SGD", "GradScaler"])
def test_what_a_step_hides_is_refused(kind, folder):
    model = network()
    optimizer, second = Adam(model.parameters()), torch.optim.SGD(model.parameters())
    scaler = torch.amp.GradScaler("cpu")

    def hidden():
        scaler.scale(model(torch.ones(8)).sum()).backward()
        second.step() if kind == "SGD" else scaler.step(optimizer)

    with pytest.raises(InputError, match=f"also uses a {kind}"):
        train(job(model, optimizer, lambda _: hidden(), {}), folder, 1)


def test_frequent_failures_shorten_the_window(folder):
    pace = Pace()
    pace.note_step(1)
    pace.note_copy(1000, 1, overlaps=False)
    costs = {own: 0.5 / own + 1.5 * own / 300 for own in range(1, 65)}
    assert pace.longest_window(500, 300) == min(costs, key=costs.get)

    loop = two_updates()
    for steps, closes in (2, False), (4, True), (6, False):
        train(loop, folder, steps, 1, closes)
    with Checkpointer(folder, loop.model, loop.optimizer) as saver:
        saver.resume(loop.train_step)
        assert saver._recorder._failures == 2
