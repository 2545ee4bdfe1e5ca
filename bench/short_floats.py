"""Times bf16 models beside their fp32 twins, in interleaved rounds."""

import copy
import statistics
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn

import contenders
import sunward

ROUNDS = 9


def twins() -> dict[str, tuple[Any, tuple[int, ...]]]:
    linear = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return {
        "two linear layers, 1 row": (linear, (1, 1024)),
        "two linear layers, 64 rows": (linear, (64, 1024)),
        "two encoder layers": (nn.TransformerEncoder(layer, 2), (1, 128, 384)),
        "ResNet-18": (torchvision.models.resnet18(), (1, 3, 224, 224)),
        "MobileNetV2": (torchvision.models.mobilenet_v2(), (1, 3, 224, 224)),
    }


def compiled_call(module: Any, x: Any) -> contenders.Call:
    return partial(sunward.optimize(copy.deepcopy(module).to(x.dtype).eval(), x, budget=0), x)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for title, (module, shape) in twins().items():
        x = torch.randn(shape)
        wide, short = compiled_call(module, x), compiled_call(module, x.bfloat16())
        ratios = [contenders.sample(short) / contenders.sample(wide) for _ in range(ROUNDS)]
        print(f"{title}: {statistics.median(ratios):.2f} times fp32's time", flush=True)


if __name__ == "__main__":
    main()
