"""Random operators: their distributions, their seeds, and PyTorch's results for the same draws."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from scipy import stats
from torch import nn
from torch.utils.checkpoint import checkpoint

import sunward
from sunward._trace import pytorch_draws
from support import make_model, refusal, save_model, sunward_text, tensor

COUNT = 20_000
WEIGHTS = np.array([0.1, 0, 0.6, 0.3], np.float32)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    node = helper.make_node
    nodes = [
        node("RandomNormalLike", ["x"], ["normal"], mean=1.0, scale=2.0),
        node("RandomNormalLike", ["x"], ["other"]),
        node("RandomUniform", [], ["uniform"], shape=[COUNT], low=-1.0, high=3.0),
        node("RandomUniformLike", ["x"], ["fixed"], seed=5.0),
        node("Bernoulli", ["x"], ["coins"]),
        node("Multinomial", ["logits"], ["classes"], sample_size=COUNT),
        node("Dropout", ["x", "ratio", "training"], ["dropped", "kept"]),
    ]
    with np.errstate(divide="ignore"):
        weights = {"logits": np.log(WEIGHTS[None]), "ratio": np.array(0.25, np.float32)}
    outputs = [helper.make_empty_tensor_value_info(name) for n in nodes for name in n.output]
    inputs = [tensor("x", ["n"]), tensor("training", [], TensorProto.BOOL)]
    file = tmp_path_factory.mktemp("noisy") / "noisy.onnx"
    save_model(make_model(nodes, inputs, outputs, weights), file)
    return sunward.optimize(file, dims={"n": (1, COUNT)}, budget=0)


def draw(model, count=COUNT, training=True):
    outputs = model(np.full(count, 0.3, np.float32), np.array(training))
    return dict(zip((output.name for output in model.outputs), outputs, strict=True))


def test_onnx_operators_have_their_distributions(noisy):
    found = draw(noisy.with_seed(1))
    counts = np.bincount(found["classes"][0], minlength=4)
    chances = [
        stats.kstest(found["normal"], stats.norm(1, 2).cdf).pvalue,
        stats.kstest(found["uniform"], stats.uniform(-1, 4).cdf).pvalue,
        stats.pearsonr(found["normal"], found["other"]).pvalue,
        stats.pearsonr(found["normal"][1:], found["normal"][:-1]).pvalue,
        stats.pearsonr(found["normal"], draw(noisy.with_seed(2))["normal"]).pvalue,
        stats.binomtest(int(found["coins"].sum()), COUNT, 0.3).pvalue,
        stats.binomtest(int(found["kept"].sum()), COUNT, 0.75).pvalue,
        stats.chisquare(counts[[0, 2, 3]], [0.1 * COUNT, 0.6 * COUNT, 0.3 * COUNT]).pvalue,
    ]
    assert min(chances) > 1e-3, chances
    np.testing.assert_allclose(found["dropped"], found["kept"] * 0.4, rtol=1e-6)
    assert draw(noisy, training=False)["kept"].all()
    assert draw(noisy, count=3)["normal"].shape == (3,)


def test_each_call_draws_afresh_unless_it_has_a_seed(noisy, tmp_path):
    first, second = draw(noisy), draw(noisy)
    assert (first["normal"] != second["normal"]).mean() > 0.99
    np.testing.assert_array_equal(first["fixed"], second["fixed"])
    assert [port.name for port in noisy.inputs] == ["x", "training"]

    noisy.save(folder := tmp_path / "artifact")
    assert json.loads((folder / "manifest.json").read_text())["inputs"][-1]["seed"]
    expected = draw(sunward.load(folder).with_seed(-7))["uniform"]
    sunward_text("run", folder, "--dim=n=1", "--seed=-7", "-o", file := tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(file)["uniform"], expected)


def test_a_model_without_random_numbers_takes_no_seed(classifier):
    assert "takes no seed" in refusal("run", classifier.folder, "--seed=1")


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(8, 4, 2, dropout=0.5, batch_first=True)

    def forward(self, x):
        torch.rand(3)  # Though nothing reads it, the later draws must stay in step.
        noise = torch.randn_like(x.mT)
        return {
            "shared": (noise, noise.sum(1)),
            "dropout": (
                F.dropout(x, 0.3),
                F.dropout(x, 1),
                F.dropout1d(x),
                F.alpha_dropout(x, 0.2, True),
            ),
            "checkpoint": checkpoint(F.dropout, x, use_reentrant=False),
            "attention": F.scaled_dot_product_attention(x, x, x, dropout_p=0.4, is_causal=True),
            "recurrent": self.recurrent(x[:, :2])[0],
            "uniform": (torch.rand(5, dtype=torch.bfloat16), x.clone().uniform_(-2, 5)),
            "normal": (torch.normal(x, x.abs()), x.double().normal_(1, 3)),
            "others": (
                x.clone().exponential_(2),
                x.clone().log_normal_(),
                torch.bernoulli(x.sigmoid()),
            ),
            "integers": (torch.randint(-5, 90, (7,)), torch.randint_like(x, 9), torch.randperm(11)),
            "classes": [
                torch.multinomial(x[0].sigmoid(), *how) for how in ((1,), (3,), (20, True))
            ],
        }


@pytest.mark.usefixtures("seeded_inference")
def test_pytorch_gives_the_same_for_our_draws():
    model, x = Noisy(), torch.randn(2, 5, 8)
    fast = sunward.optimize(model, x, budget=0)
    with pytorch_draws.with_our_draws(123):
        expected = model(x)
    torch.testing.assert_close(fast.with_seed(123)(x), expected)

    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    torch.testing.assert_close(fast(x), first, rtol=0, atol=0)
    assert not torch.equal(first["checkpoint"], second["checkpoint"])


def test_verification_sees_a_wrong_draw(monkeypatch):
    monkeypatch.setitem(
        pytorch_draws._DISTRIBUTIONS, "bernoulli", lambda d, _: d.fractions(24) < 0.6
    )
    with pytest.raises(sunward.VerificationError):
        sunward.optimize(F.dropout, torch.randn(200), budget=0)


def test_a_model_that_seeds_the_generator_is_refused():
    def reseeding(x):
        torch.manual_seed(0)
        return x + torch.rand_like(x)

    torch.manual_seed(0)
    with pytest.raises(sunward.InputError, match="seeds or rewinds"):
        sunward.optimize(reseeding, torch.randn(4), budget=0)
