"""What moe_cuda.tile computes, as a problem for `sunward bench`."""

import torch
from torch import Tensor

TOKENS = 4096
BLOCKS = 264
EXPERTS = 8
WIDTH = 1024
HIDDEN = 512
SLOTS = 32


class Model(torch.nn.Module):
    def forward(
        self,
        x: Tensor,
        token: Tensor,
        share: Tensor,
        expert: Tensor,
        gate: Tensor,
        up: Tensor,
        down: Tensor,
    ) -> Tensor:
        y = x.new_zeros(*token.shape, WIDTH)
        for e in range(EXPERTS):
            blocks = torch.where(expert == e)
            own = x[token[blocks]]
            hidden = torch.nn.functional.silu(own @ gate[e]) * (own @ up[e])
            y[blocks] = (hidden @ down[e] * share[blocks][..., None]).to(y.dtype)
        return y


def get_inputs() -> list[Tensor]:
    weights = [
        (torch.randn(EXPERTS, depth, columns) / depth**0.5).half()
        for depth, columns in [(WIDTH, HIDDEN), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
    ]
    return [
        torch.randn(TOKENS, WIDTH).half(),
        torch.randint(TOKENS, (BLOCKS, SLOTS)),
        torch.rand(BLOCKS, SLOTS),
        torch.randint(EXPERTS, (BLOCKS,)).sort().values,
        *weights,
    ]


def get_init_inputs() -> list[object]:
    return []
