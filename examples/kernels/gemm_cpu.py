"""What gemm_cpu.tile computes, as a problem for `sunward bench`."""

import torch
from torch import Tensor

M = 1024
N = 1024
K = 1024


class Model(torch.nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]


def get_init_inputs() -> list[object]:
    return []
