"""Models with an operator that stays unsupported, against their own runtimes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sunward


@torch.library.custom_op("sunward_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    if x.isnan().any():
        raise ValueError("cannot halve NaN")
    return x / 2


@torch.library.custom_op("sunward_tests::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x += 1


halve.register_fake(torch.empty_like)


@pytest.fixture
def whole_models():
    """Here `optimize` has its own default."""


def one_warning(caught):
    (text,) = [str(w.message) for w in caught if str(w.message).startswith("Sunward")]
    return text


def split(model, *inputs, **options):
    with pytest.warns(UserWarning, match="Sunward leaves") as caught:
        fast = sunward.optimize(model, *inputs, budget=0, **options)
    return fast, one_warning(caught)


def left(fast):
    return [own["operator"] for own in fast.report["left"]]


def test_torch_compile_runs_the_rest_in_order_with_its_writes_and_errors(builds):
    def function(x, total):
        for _ in range(3):
            x = halve(x.sin() + 1)
        row = (y := x * 3)[0]
        bump(row)
        total += y.sum()
        return y, row

    torch.compiler.reset()
    fast = torch.compile(function, backend="sunward", dynamic=True)
    with pytest.warns(UserWarning, match="'halve' at .*test_splitting.py") as caught:
        for rows in (3, 50):
            x, ours, theirs = torch.randn(rows, 4), torch.zeros(()), torch.zeros(())
            y, row = fast(x, ours)
            assert_close((y, row, ours), (*function(x, theirs), theirs))
            assert row.data_ptr() == y.data_ptr()
        with pytest.raises(ValueError, match="cannot halve"):
            fast(x * torch.nan, ours)
    assert "'bump'" in one_warning(caught)
    assert len(builds) == 3  # The three sines share theirs.


def test_sizes_from_data_and_random_numbers_are_pytorchs(builds):
    def function(x):
        return (x[x > 0].exp() * 2).sum() + torch.rand(2)

    torch.compiler.reset()
    fast = torch.compile(function, backend="sunward", fullgraph=True)
    with pytest.warns(UserWarning, match="depends on a tensor's data"):
        for shift in (0, 2, -9, -1):
            x = torch.linspace(-3, 3, 9) + shift
            torch.manual_seed(0)
            got = fast(x)
            torch.manual_seed(0)
            assert_close(got, function(x))
    assert len(builds) == 3


class Whitening(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale=1):
        self.calls += 1
        y = self.layer(x)
        return {"spectrum": torch.linalg.eigh(y.T @ y).eigenvalues * scale + self.calls}


def test_a_module_keeps_its_state_and_structure_and_cannot_be_saved(tmp_path):
    torch.manual_seed(0)
    model, x = Whitening(), torch.randn(6, 4)
    fast, warning = split(model, x, scale=2, dims={"batch": (1, 64)})
    assert "eigh" in warning and model.calls == 0
    assert left(fast) == ["linalg_eigh"] and len(fast.report["parts"]) == 2
    x = torch.randn(9, 4)
    got = fast(x, scale=2)
    model.calls -= 1
    assert_close(got, model(x, scale=2), rtol=1e-4, atol=1e-4)
    assert len(fast.report["parts"]) == 2 and not got["spectrum"].requires_grad
    with pytest.raises(sunward.InputError, match="whole model, and this one leaves 'linalg_eigh'"):
        fast.save(tmp_path / "out")
    with pytest.raises(sunward.InputError, match="not supported"):
        sunward.optimize(model, x, budget=0, whole=True)


def test_python_may_branch_on_a_tensor():
    def function(x):
        if x.sum() > 0:
            return x.mul_(2)
        return x - 1

    example = torch.ones(3)
    fast, warning = split(function, example)
    assert "test_splitting.py" in warning and example.tolist() == [1, 1, 1]
    assert fast(example) is example and example.tolist() == [2, 2, 2]
    assert fast(-np.ones(3, np.float32)).tolist() == [-2, -2, -2]


def test_a_model_that_pytorch_refuses_too_is_refused():
    with pytest.raises(sunward.InputError, match="halve"):
        sunward.optimize(lambda x: halve(x), torch.full([2], torch.nan), budget=0)


def test_jax_runs_the_rest():
    jax = pytest.importorskip("jax")

    @jax.jit
    def function(x, y):
        return {"spectrum": jax.numpy.linalg.eigvalsh(x.T @ x) * 2, "same": y}

    x, other = np.random.default_rng(0).standard_normal((2, 5, 3), np.float32)
    fast, _ = split(function, x, x[0])
    assert left(fast) == ["eigh"] and len(fast.report["parts"]) == 2
    got, expected = fast(other, other[0]), function(other, other[0])
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-4)
    with pytest.raises(sunward.InputError, match="'x' must be"):
        fast(other[:2], other[0])


LABELS = """
<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 2]>
labels (string[n] words, float[n, 2] x) => (string[n] names, float[m] y)
<float[3, 2] table = {1, 2, 3, 4, 5, 6}, int64[1] two = {2}> {
  ids = ai.onnx.ml.LabelEncoder <keys_strings = ["a", "b"], values_int64s = [0, 1],
                                 default_int64 = 2> (words)
  rows = Gather(table, ids)
  sums = Add(rows, x)
  count = Shape <end = 1> (sums)
  best = ArgMax <axis = 1, keepdims = 0> (sums)
  names = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 1], values_strings = ["l", "r"]> (best)
  flat = Mul(count, two)
  y = Reshape(sums, flat)
}
"""


@pytest.mark.parametrize("has_example", [True, pytest.param(False, marks=pytest.mark.full)])
def test_onnx_runtime_runs_the_rest(tmp_path, has_example):
    onnx.save(onnx.parser.parse_model(LABELS), path := tmp_path / "labels.onnx")
    reference = onnxruntime.InferenceSession(path)

    def feed(count):
        random = np.random.default_rng(count)
        words = random.choice(["a", "b", "c"], count)
        return {"words": words, "x": random.standard_normal((count, 2), np.float32)}

    fast, warning = split(path, feed(3) if has_example else {}, dims={"n": (1, 100)})
    assert "ONNX Runtime" in warning and left(fast) == ["LabelEncoder"] * 2
    compiled = len(fast.report["parts"])
    for count in (3, 1, 100, 0):
        (names, y), expected = fast(**feed(count)), reference.run(None, feed(count))
        assert names.tolist() == expected[0].tolist()
        np.testing.assert_allclose(y, expected[1], rtol=1e-6)
    assert len(fast.report["parts"]) == compiled > 0
    with pytest.raises(sunward.InputError, match="'x' must be float32"):
        fast(feed(2)["words"], np.zeros((2, 2)))
    with pytest.raises(sunward.InputError, match="not supported"):
        sunward.optimize(path, dims={"n": 2}, whole=True)
