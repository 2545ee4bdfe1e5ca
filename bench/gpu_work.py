"""The kernels and models that gpu_check.py races. `shrink` divides their sizes, for a rehearsal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

HALF = torch.bfloat16


@dataclass(frozen=True)
class Work:
    kind: str  # streaming, product, chain or model
    make: Callable[[], Any]
    shapes: list[tuple[int, ...]]
    dtype: Any = torch.float32
    is_tuned: bool = False  # As well. That takes half a minute with the GPU otherwise idle.


class Encoder(nn.Module):  # type: ignore[misc]
    """One layer of BERT-base."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Any) -> Any:
        heads = [p(x).unflatten(-1, (12, -1)).transpose(1, 2) for p in self.projections[:3]]
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.projections[3](mixed))
        return self.norms[1](x + self.mlp(x))


class Bottleneck(nn.Module):  # type: ignore[misc]
    """One block of ResNet-50."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers = []
        for inputs, outputs, side in (4, 1, 1), (1, 1, 3), (1, 4, 1):
            convolution = nn.Conv2d(inputs * width, outputs * width, side, padding=side // 2)
            layers += [convolution, nn.BatchNorm2d(outputs * width), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, x: Any) -> Any:
        return functional.relu(x + self.layers(x))


def _gated_chain(x: Any, y: Any) -> Any:
    return torch.tanh(functional.silu(x) * y + x) * 0.5 + y


def _residual_norm(x: Any, y: Any) -> Any:
    total = x + y
    return total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + 1e-6)


def _causal_attention(q: Any, k: Any, v: Any) -> Any:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def all_work(shrink: int) -> dict[str, Work]:
    rows = (8192 // shrink, 4096 // shrink)
    square = (4096 // shrink, 4096 // shrink)
    heads = (4, 16, 2048 // shrink, 64)
    width, channels = 768 // min(shrink, 8), 128 // shrink
    return {
        "add": Work("streaming", lambda: torch.add, [rows, rows]),
        "gelu": Work("streaming", nn.GELU, [rows]),
        "softmax": Work("streaming", lambda: nn.Softmax(-1), [rows]),
        "layer_norm": Work("streaming", lambda: nn.LayerNorm(rows[1]), [rows]),
        "gemm_bf16": Work("product", lambda: torch.matmul, [square, square], HALF, is_tuned=True),
        "attention_bf16": Work("product", lambda: _causal_attention, [heads] * 3, HALF),
        "gated_chain": Work("chain", lambda: _gated_chain, [rows, rows]),
        "residual_norm": Work("chain", lambda: _residual_norm, [rows, rows]),
        "gemm_fp32": Work("product", lambda: torch.matmul, [square, square]),
        "encoders_bf16": Work(
            "model",
            lambda: nn.Sequential(*(Encoder(width) for _ in range(4))),
            [(8, 512 // shrink, width)],
            HALF,
        ),
        "bottlenecks": Work(
            "model",
            lambda: nn.Sequential(*(Bottleneck(channels) for _ in range(4))),
            [(8, 4 * channels, 28, 28)],
        ),
    }
