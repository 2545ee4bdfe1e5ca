"""Runs the examples in the README and in docs/, on small files of the names that they use."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import sunward
from judging import NORM, needs_sandbox, write
from support import PROGRAM, ROOT, call, classifier_model, reference, save_model
from tiny_decoders import make_model, save_chat_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# What an example needs that these tests lack, and which tests stand in for it.
LEFT_OUT = {
    r"^make|^pip ": "this suite is running under it",
    r"^sunward serve | serve run ": "a client, and an end: test_serve.py",
    r"experts record|--trace granite": "a trained mixture: test_near_memory.py records a small one",
    r"--llm ": "a language model: test_agents.py and test_exam.py script one",
    r"--runner ": "a board: test_targets.py and test_rvv.py emulate one",
    r"--target cuda(?! --arch)": "a GPU, or minutes of nvcc: test_gemm.py",
    r"query\.csv": "Nsight Compute: test_profile_readers.py",
    r"NAME": "a kernel's name: test_kernels.py",
    r"build/": "make demo: test_artifacts.py",
    r"^sunward bench": "a solution: see the test of the starter",
    r"--fail-below|--questions 10000|--runtime compile": "a quiet machine, or minutes",
}
FUNCTION = """
    import torch

    def make():
        return torch.nn.Linear(8, 4), (torch.rand(2, 8),)
"""
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_QWEN = {
    "model_type": "qwen3",
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [line for line in lines if not any(re.search(pattern, line) for pattern in LEFT_OUT)]


def untuned(command):
    """The default budget is a minute."""
    words = shlex.split(command, comments=True)
    return command.split("#")[0] + (" --budget 0" if words[1] == "optimize" else "")


def image_model(batch):
    model = classifier_model()
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[2].dim_value = dims[3].dim_value = 224
    for port in (model.graph.input[0], model.graph.output[0]):
        if batch:
            port.type.tensor_type.shape.dim[0].dim_param = batch
    return model


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The current folder, with what a reader of the manual would have there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(PROGRAM).parent}:{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy("examples/kernels/attention_cpu.tile", "attention.tile")
    write(tmp_path / "linear.tile", blocks(ROOT / "docs/core/tile.md", "")[0])
    write(tmp_path / "model.py", FUNCTION)
    for folder in ("Qwen/Qwen3-32B", "Qwen/Qwen3-235B-A22B", "."):
        write(tmp_path / folder / "config.json", json.dumps(SMALL_QWEN))
    save_chat_model(make_model("llama", max_position_embeddings=1024), tmp_path / CHAT_MODEL)
    np.save("cat.npy", np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32))
    return tmp_path


def shell(command):
    done = call("sh", "-c", command, input="Hello\n")
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands(page, desk):
    for command in commands(page):
        has_batch = "batch=" in command
        model = save_model(image_model("batch" if has_batch else None), desk / "model.onnx")
        if "yesterday.json" in command:
            shell("sunward profile model.onnx --json > yesterday.json")
        assert shell(untuned(command)) or ">" in command or "-o " in command
        if "scores.npy" in command:
            [expected] = reference(model, {"image": np.load("cat.npy")})
            np.testing.assert_allclose(np.load("scores.npy"), expected, atol=1e-3)


@needs_sandbox
def test_the_starter_is_judged_and_fails_until_it_is_written(desk):
    write(desk / "problem.py", NORM)
    start, judge, *_ = blocks(ROOT / "docs/tuning/bench.md", "sh")[0].splitlines()
    shell(start)
    done = call("sh", "-c", judge)
    assert done.returncode == 1, done.stderr
    assert "INCORRECT_NUMERICAL" in done.stdout


class Masked(torch.nn.Linear):
    def forward(self, x, mask=None):
        return super().forward(x if mask is None else x * mask)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python(page, desk, seeded_inference):
    save_model(image_model(None), desk / "model.onnx")
    x, w, mask, model = (
        torch.randn(3, 6, 128),
        torch.randn(128, 64),
        torch.rand(128),
        Masked(128, 4),
    )
    names = {"sunward": sunward, "torch": torch, "model": model, "x": x, "w": w, "mask": mask}
    for block in blocks(page, "python"):
        with torch.set_grad_enabled(page.name == "training.md"):
            exec(re.sub(r"budget=\d+", "budget=0", block), names)
    if page.name == "training.md":
        assert all(weight.grad.any() for weight in names["net"].parameters())
        return
    if page.name == "serve.md":
        assert [len(result.logprobs) for result in names["results"]] == [16, 16]
        return
    if page.name == "tables.md":
        assert names["engine"].report.rows == 2
        return
    if page.name == "memory.md":
        assert names["cache"].get_seq_length() == names["tokens"].shape[1] - 1 > 2
        return
    name, expected = {
        "README.md": ("y", model(x)),
        "frameworks.md": ("y", model(x, mask)),
        "tile.md": ("y", (x @ w).relu()),
        "usage.md": ("scores", torch.zeros(1, 10)),
    }[page.name]
    torch.testing.assert_close(torch.as_tensor(names[name]), expected, atol=1e-4, rtol=0)
