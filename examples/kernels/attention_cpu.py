"""What attention_cpu.tile computes, as a problem for `sunward bench`."""

import torch
from torch import Tensor

HEADS = 16
LENGTH = 1024
WIDTH = 64


class Model(torch.nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q[None], k[None], v[None], is_causal=True)[0]


def get_inputs() -> list[Tensor]:
    return [torch.randn(HEADS, LENGTH, WIDTH) for _ in "qkv"]


def get_init_inputs() -> list[object]:
    return []
