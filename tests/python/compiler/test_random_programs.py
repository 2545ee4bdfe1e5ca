"""Random programs give PyTorch's answers, and the rule that says so can tell wrong ones."""

import os

import pytest

from random_programs import oracle, trial, writer
from random_programs.calls import calls_of, observe
from random_programs.workers import FAULTS, Worker

IS_FULL = os.environ.get("SUNWARD_TEST_FULL") == "1"


def test_random_programs_are_right():
    """Run one again with `python -m random_programs SEED` in this folder."""
    with Worker() as worker:
        results = [worker.run(seed) for seed in range(2000 if IS_FULL else 16)]
    faults = [result for result in results if result.outcome in FAULTS]
    assert not faults, "\n".join(map(str, faults))
    refused = [result for result in results if result.outcome == "refused"]
    assert len(refused) <= (100 if IS_FULL else 2), "\n".join(map(str, refused))


def test_a_seed_names_one_program():
    assert writer.write(5) == writer.write(5) != writer.write(6)


def program_of(line, folder):
    source = f"""{writer.PRELUDE}
W = [weight(1, 8, 16), weight(1, 8, 4, 3), weight(1, 4, 8, 3), weight(2, 8)]

class Model(nn.Module):
    def forward(self, x):
        return [{line}]

SEED, INPUTS, SIZES = 0, dict(x=("float32", [4, 16])), [{{}}]
COMPILER, DIMS, EXAMPLE = "sunward.optimize", {{}}, "normal"
STRIDED = ALIASED = False
"""
    return trial.load(source, folder)


@pytest.mark.parametrize(
    ("line", "other", "is_right"),
    [
        ("x.sum(1)", "x.flip(1).cumsum(1)[:, -1]", True),
        ("(x / 10).floor()", "(x * 0.1).floor()", True),
        ("x.tanh()", "x.tanh() * 1.0001", False),
        ("x * 3", "x * 3 + 1e-30", False),
        ("x.tril()", "x * torch.ones(4, 16).tril()", False),
        ("x.argmax(1)", "15 - x.flip(1).argmax(1)", False),
        ("x.var(1)", "(x.square().mean(1) - x.mean(1).square()) * 16 / 15", False),
        ("x[:, :8] * 1", "(x - x.mean())[:, :8] + x.mean()", False),
        ("x * 2", "x.mul_(2)", False),
    ],
)
def test_the_rule_allows_rounding_and_nothing_else(line, other, is_right, tmp_path, monkeypatch):
    monkeypatch.setattr(oracle, "RUNS", (0, 2, 16))
    program, model = program_of(line, tmp_path), program_of(other, tmp_path).Model()
    calls = calls_of(program)
    faults = oracle.faults(program, calls, observe(program, model, model, calls))
    assert (not faults) == is_right, faults


@pytest.mark.parametrize(
    "line",
    [
        "F.linear(x.bfloat16(), W[0].bfloat16(), W[3].bfloat16()), "
        "F.conv1d(x.half(), W[1].half(), W[3].half()), "
        "F.conv_transpose1d(x.half(), W[2].half(), W[3].half(), 2)",
        "F.interpolate(x.view(4, 4, 2, 2), scale_factor=1.5, mode='bicubic')",
    ],
    ids=["a short sum is rounded after its bias", "bicubic taps on an infinite edge"],
)
def test_what_random_programs_found(line, tmp_path):
    assert trial.outcome_of(program_of(line, tmp_path)) == ("right", "")
