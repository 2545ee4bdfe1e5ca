"""`.gemm` files as models. NumPy says what each one means."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import sunward
from support import ARTIFACT_ENTRIES, ROOT, build, entries, refusal, sunward_json

EXAMPLES = ROOT / "examples" / "gemm"
LINEAR = EXAMPLES / "linear_gelu.gemm"
Array = np.ndarray[Any, Any]


def rounded(x: Array, dtype: Any) -> Array:
    return x.astype(dtype).astype(np.float64)


def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def gelu(x: Array) -> Array:
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def convolved(
    x: Array, filters: Array, stride: int, padding: list[int], dilation: list[int]
) -> Array:
    padded = np.pad(x, [(0, 0), *((p, p) for p in padding), (0, 0)])
    spans = [(size - 1) * d + 1 for size, d in zip(filters.shape[1:3], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    taps = windows[:, ::stride, ::stride, :, :: dilation[0], :: dilation[1]]
    return np.einsum("nhwcrs,krsc->nhwk", taps, filters)


def conv_strided(image: Array, weight: Array, slope: Array) -> Array:
    x, filters = (rounded(np.moveaxis(t, 1, 3), np.float16) for t in (image, weight))
    sums = convolved(x, filters, 2, [1, 2], [1, 2])
    return np.moveaxis(np.where(sums < 0, slope * sums, sums), 3, 1)


def experts_sm80(x: Array, w: Array, scale: Array) -> Array:
    expert = np.repeat(range(5), [301, 7, 130, 1, 261])
    return np.maximum(np.einsum("rk,rkc->rc", x, w[expert]) * scale[expert, None], 0) ** 2


def experts_sm90(x: Array, w: Array, bias: Array, routing: Array) -> Array:
    expert = np.repeat(range(4), np.array([13, 1, 11, 7]) * len(x) // 32)
    return silu(np.einsum("rk,rck->rc", x, w[expert]) + bias[expert]) * routing


def swiglu(x: Array, w_up: Array, w_gate: Array, w_down: Array) -> Array:
    hidden = silu(x @ w_gate.T / 32) * rounded(x @ w_up.T, bfloat16) / 32
    return rounded(rounded(hidden, bfloat16), float8_e4m3fn) @ w_down.T


# For each example: sizes that fit no tile, and its meaning.
MEANINGS: dict[str, tuple[dict[str, int], Callable[..., Array]]] = {
    "attention_scores": (
        {"batch": 2, "heads": 3, "tokens": 20, "width": 40},
        lambda q, k: 30 * np.tanh(q @ k.swapaxes(2, 3) / 8 / 30),
    ),
    "batched_tf32": (
        {"batch": 3, "rows": 19, "depth": 50, "columns": 7},
        lambda a, b, temperature, mask: np.clip(a @ b * temperature + mask, -20, 20),
    ),
    "conv_residual_sm90": (
        {"images": 2, "side": 7, "channels": 8},
        lambda x, f, bias, shortcut: np.maximum(
            convolved(x, f, 1, [1, 1], [1, 1]) + bias + shortcut, 0
        ),
    ),
    "conv_strided_sm80": ({"images": 2, "side": 11, "channels": 6}, conv_strided),
    "experts_sm80": ({"width": 10}, experts_sm80),
    "experts_sm90": ({"unit": 3, "width": 24, "hidden": 40}, experts_sm90),
    "fp8_scaled": ({"tokens": 19, "width": 48}, lambda x, w, a, b: x @ w.T * a * b),
    "int8_dequantize": (
        {"tokens": 19, "width": 20},
        lambda x, w, a, b, bias: x @ w.T * a * b + bias,
    ),
    "linear_gelu": ({"tokens": 19, "width": 24}, lambda x, w, bias: gelu(x @ w.T + bias)),
    "residual_pingpong": (
        {"tokens": 19, "width": 40},
        lambda x, w, bias, gate, residual: (x @ w + bias) * gate + residual,
    ),
    "swiglu_pipeline": ({"tokens": 19, "width": 48}, swiglu),
    "weight_gradient": ({"tokens": 37, "width": 18}, lambda dy, x, earlier: dy.T @ x + earlier),
}
# Of the largest element: one rounding to the result's type, or fp32's sums.
TOLERANCES = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def random_inputs(model: sunward.Model) -> list[Array]:
    random = np.random.default_rng(0)
    return [
        (2 * random.standard_normal(tensor.shape)).astype(tensor.dtype) for tensor in model.inputs
    ]


@pytest.mark.parametrize("file", sorted(EXAMPLES.iterdir()), ids=lambda file: file.stem)
def test_an_example_on_the_cpu_agrees_with_numpy(file: Path) -> None:
    sizes, meaning = MEANINGS[file.stem]
    model = sunward.optimize(file, dims=sizes, budget=0)
    inputs = random_inputs(model)
    got = model(*inputs)
    expected = meaning(*(x.astype(np.float64) for x in inputs))
    assert got.shape == expected.shape
    slack = TOLERANCES[got.dtype.name] * np.abs(expected).max()
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=slack)


def test_each_step_agrees_with_numpy(tmp_path: Path) -> None:
    steps: dict[str, Callable[[Array], Array]] = {
        "sub(1), abs, min(2)": lambda x: np.minimum(np.abs(x - 1), 2),
        "max(-1), div(4), exp": lambda x: np.exp(np.maximum(x, -1) / 4),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "softplus": lambda x: np.logaddexp(x, 0),
        "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
        "tanh_gelu": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    }
    file = tmp_path / "steps.gemm"
    file.write_text(
        "sunward gemm 1\narch sm_80\ninput flat: f32[24], w: f32[2, 8]\n"
        "x = transpose(reshape(flat, [2, 12]))\n"
        + "".join(f"y{i} = gemm(x, w)\nepilogue {s}\noutput y{i}\n" for i, s in enumerate(steps))
    )
    model = sunward.optimize(file, budget=0)
    flat, w = random_inputs(model)
    sums = flat.astype(np.float64).reshape(2, 12).T @ w
    for got, (step, meaning) in zip(model(flat, w), steps.items(), strict=True):
        np.testing.assert_allclose(got, meaning(sums), rtol=1e-5, atol=1e-5, err_msg=step)


def test_the_bound_counts_the_product_and_its_tensors(tmp_path: Path) -> None:
    file = shutil.copy(LINEAR, tmp_path / "couche d'été $HOME.GEMM")
    report = sunward_json("bound", file, "--machine", "h100-sxm", "--dim", "tokens=100")
    assert report["contraction_flops"] == 2 * 100 * 1024 * 4096
    assert report["bytes_read"] == 2 * (100 + 4096) * 1024 + 4 * 4096
    assert report["bytes_written"] == 2 * 100 * 4096


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim", "width=100"], "linear_gelu.gemm:10: 'x': its innermost dimension is 100"),
        (["--dim", "tokens=1:9"], "sizes are fixed"),
        (["--target", "cuda", "--arch", "sm_80"], "the file is for sm_90a"),
    ],
)
def test_what_cannot_be_built_is_refused(tmp_path: Path, flags: list[str], words: str) -> None:
    assert words in refusal("optimize", LINEAR, "-o", tmp_path / "out", *flags)


def test_tf32_must_be_allowed(tmp_path: Path) -> None:
    file = EXAMPLES / "batched_tf32.gemm"
    assert "--tf32" in refusal("optimize", file, "-o", tmp_path / "out", "--target", "cuda")


@pytest.fixture
def without_a_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.usefixtures("without_a_gpu")
def test_missing_headers_get_advice(tmp_path: Path) -> None:
    command = "optimize", LINEAR, "-o", tmp_path / "out", "--target", "cuda"
    environment = os.environ | {"CUTLASS_DIR": str(tmp_path)}
    assert "has no include/cutlass" in refusal(*command, status=3, env=environment)


@pytest.mark.usefixtures("without_a_gpu")
@pytest.mark.full
def test_cuda_builds_cutlass_once(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    report = build(LINEAR, tmp_path / "out", "--target", "cuda").report
    assert (report["verified"], report["timing"]) == (False, "none")
    [kernel] = report["kernels"]
    assert "cutlass=1" in kernel["schedule"] and kernel["registers"] > 0
    assert entries(tmp_path / "out") >= ARTIFACT_ENTRIES

    only_version = tmp_path / "nvcc"
    only_version.write_text('#!/bin/sh\n[ "$1" = --version ] && exec nvcc --version\n')
    only_version.chmod(0o755)
    monkeypatch.setenv("SUNWARD_NVCC", str(only_version))
    assert build(LINEAR, tmp_path / "again", "--target", "cuda").report["kernels"] == [kernel]
