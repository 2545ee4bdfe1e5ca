"""Random inputs of a SOL-ExecBench problem, whose distribution follows from their names."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from sunward._errors import InputError

_FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_OFFSETS = re.compile(r"indptr|offsets|^cu_")
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "g": (-5.0, 0.0)}


class Source(NamedTuple):
    draw: Callable[[], Any]
    is_free: bool = False  # Whether other signs and scales are in its domain.


def torch_type(name: str) -> Any:
    dtype = getattr(torch, "float4_e2m1fn_x2" if name == "float4_e2m1" else str(name), None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"{name!r} is not a type of element; use one such as float32")
    return dtype


def _packed_fp4(shape: list[int]) -> Any:
    values = torch.randn(shape)
    codes = torch.bucketize(values.abs(), (_FP4_VALUES[1:] + _FP4_VALUES[:-1]) / 2)
    codes = (codes + 8 * (values < 0)).to(torch.uint8)
    return (codes[..., 0::2] | (codes[..., 1::2] << 4)).view(torch.float4_e2m1fn_x2)


def _causal_mask(shape: list[int], dtype: Any) -> Any:
    return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)


def _by_name(name: str, about: str, shape: list[int], dtype: Any) -> Callable[[], Any] | None:
    """Upstream's norms have weights of 1 and biases of 0, which a solution could ignore."""
    stem = name.rstrip("0123456789")
    is_square = len(shape) >= 2 and shape[-1] == shape[-2]
    says_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", about)
    if re.search(r"norm\d*_weight$", name):
        return lambda: torch.exp(0.3 * torch.randn(shape))
    if re.search(r"norm\d*_bias$", name):
        return lambda: 0.1 * torch.randn(shape)
    if is_square and (
        name in ("attention_mask", "causal_mask")
        or ("attention mask" in about and "causal" in about)
    ):
        return lambda: _causal_mask(shape, dtype)
    if re.fullmatch(r"(x|text|aspect_ratio|drop|attention)_mask", name) or (
        name.endswith("_mask") and says_binary
    ):
        return lambda: torch.randint(0, 2, shape)
    if re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        wave = torch.cos if "cos" in name else torch.sin
        return lambda: wave(torch.randn(shape).clamp(-math.pi, math.pi))
    if re.search(r"(^|_)(rstd|std|variance|var)$", stem):
        return lambda: torch.randn(shape).abs() + 0.1
    if name == "A_cumsum":
        return lambda: (-0.1 * torch.rand(shape)).cumsum(-1)
    if name in _DECAYS:
        return lambda: torch.empty(shape).uniform_(*_DECAYS[name])
    if re.fullmatch(r"(attn|attention|routing)_weights", name) or (
        "softmax" in about and "output" in about
    ):
        return lambda: torch.randn(shape).softmax(-1)
    if len(shape) >= 2 and re.search(r"^weight$|_(weights?|projs?|weight_matrix)$", stem):
        return lambda: torch.randn(shape) / math.sqrt(shape[-1])
    return None


def random_source(name: str, spec: Any, shape: list[int], *, is_sampling: bool) -> Source:
    dtype = torch_type(spec["dtype"])
    if dtype == torch.float4_e2m1fn_x2:
        return Source(lambda: _packed_fp4(shape))
    if not dtype.is_floating_point:
        high = {torch.bool: 2, torch.int8: 128}.get(dtype, 1024)
        return Source(lambda: torch.randint(-high * dtype.is_signed, high, shape, dtype=dtype))
    if dtype.itemsize == 1:
        return Source(lambda: torch.randn(shape).clamp(-2, 2).to(dtype))
    if is_sampling and name == "probs":
        return Source(lambda: torch.randn(shape).softmax(-1).to(dtype))
    if draw := _by_name(name, (spec.get("description") or "").lower(), shape, dtype):
        return Source(lambda: draw().to(dtype))
    return Source(lambda: torch.randn(shape).to(dtype), is_free=True)


def _rows_split_by(name: str, shapes: dict[str, list[int]]) -> int:
    """`kv_indptr` splits `kv_indices`, or else the first input that starts as it does, as `k`."""
    stem = re.sub(r"^cu_|_?(indptr|offsets|seq_?lens)_?", "", name)
    others = {n: shape for n, shape in shapes.items() if shape and not _OFFSETS.search(n)}
    alike = [f"{stem}_indices", *(n for n in others if n.startswith(stem[:1])), *others]
    return next(others[n][0] for n in alike if n in others)


def made_up_source(name: str, spec: Any, shapes: dict[str, list[int]]) -> Source:
    """For an input whose data file is missing: offsets of even parts, or distinct positions."""
    shape, dtype = shapes[name], torch_type(spec["dtype"])
    if name.endswith("bias"):  # A random one would send all tokens to the same few experts.
        return Source(lambda: torch.zeros(shape, dtype=dtype))
    if dtype.is_floating_point or len(shape) != 1 or dtype == torch.bool:
        return random_source(name, spec, shape, is_sampling=False)
    steps = torch.arange(shape[0])
    if _OFFSETS.search(name):
        steps = steps * _rows_split_by(name, shapes) // max(shape[0] - 1, 1)
    return Source(lambda: steps.to(dtype))
