"""What moe_cpu.tile computes, as a problem for `sunward bench`."""

import torch
from torch import Tensor

CHUNKS = 2
TOKENS = 512
CHOICES = 2
EXPERTS = 8
WIDTH = 512
HIDDEN = 1024
PANEL = 32


def joined(panels: Tensor) -> Tensor:
    """[experts, panels, depth, PANEL] as [experts, depth, columns]."""
    return panels.transpose(1, 2).flatten(2)


def mix(x: Tensor, chosen: Tensor, share: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    y = torch.zeros_like(x)
    for expert in range(EXPERTS):
        token, choice = torch.where(chosen == expert)
        own = x[token]
        hidden = torch.nn.functional.silu(own @ gate[expert]) * (own @ up[expert])
        y.index_add_(0, token, hidden @ down[expert] * share[token, choice, None])
    return y


class Model(torch.nn.Module):
    def forward(
        self, x: Tensor, chosen: Tensor, share: Tensor, gate: Tensor, up: Tensor, down: Tensor
    ) -> Tensor:
        tokens = [part.flatten(0, 1) for part in (x, chosen, share)]
        return mix(*tokens, joined(gate), joined(up), joined(down)).view_as(x)


def get_inputs() -> list[Tensor]:
    scores, chosen = torch.randn(CHUNKS, TOKENS, EXPERTS).topk(CHOICES)
    weights = [
        torch.randn(EXPERTS, columns // PANEL, depth, PANEL) / depth**0.5
        for depth, columns in [(WIDTH, HIDDEN), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
    ]
    return [torch.randn(CHUNKS, TOKENS, WIDTH), chosen, scores.softmax(-1), *weights]


def get_init_inputs() -> list[object]:
    return []
