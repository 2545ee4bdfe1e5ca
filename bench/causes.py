"""Plants one bottleneck in each of several PyTorch kernels, and asks `sunward.profile` which it is.

The rules were adjusted on the first set, and never on the second. It needs two or more cores, and a
quiet machine. The exit status is 1 below nine in ten on either.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import sunward

Planted = tuple[str, str, Callable[..., Any], tuple[Any, ...]]

LARGE = 1 << 25  # Elements: far more than a cache holds.


def many_small_steps(x: Any) -> Any:
    for _ in range(100):
        x = x + 1
    return x


def planted() -> Iterator[Planted]:
    """The cause, what is planted, the kernel and its inputs."""
    rand = torch.rand
    yield "memory bandwidth", "adding two large arrays", torch.add, (rand(LARGE), rand(LARGE))
    yield "memory bandwidth", "summing a large array", torch.sum, (rand(2 * LARGE),)
    yield "arithmetic", "a large matrix product", torch.mm, (rand(2048, 2048), rand(2048, 2048))
    yield "cache misuse", "reading every 16th element", lambda x: x[::16] * 2, (rand(2 * LARGE),)
    square = (rand(4096, 4096), rand(4096, 4096))
    yield "cache misuse", "adding a matrix to a transposed one", lambda x, y: x + y.T, square
    divisions = (torch.randint(1, 1 << 30, (1 << 21,)), torch.randint(1, 1 << 10, (1 << 21,)))
    yield "instruction issue", "scalar integer division", torch.floor_divide, divisions
    scattered = (rand(2 * LARGE).view(64, -1), torch.randint(LARGE // 32, (64, 1 << 15)))
    yield "latency or occupancy", "a random gather", lambda x, i: x.gather(1, i), scattered
    yield "too little parallelism", "a scan of one row", lambda x: x.cumsum(0), (rand(1 << 22),)
    yield "launch overhead", "100 steps on 8 elements", many_small_steps, (rand(8),)
    images = (rand(16, 64, 112, 112),)
    yield (
        "layout copies",
        "moving channels last",
        lambda x: x.permute(0, 2, 3, 1).contiguous().flatten(),
        images,
    )


def chained_updates(x: Any, y: Any) -> Any:
    for _ in range(40):
        x = torch.maximum(x * y, y)
    return x


def held_out() -> Iterator[Planted]:
    rand, functional = torch.rand, torch.nn.functional
    yield "memory bandwidth", "a large ReLU", torch.relu, (rand(2 * LARGE),)
    yield "memory bandwidth", "a matrix times a vector", torch.mv, (rand(8192, 8192), rand(8192))
    batches = (rand(16, 768, 768), rand(16, 768, 768))
    yield "arithmetic", "a batch of matrix products", torch.bmm, batches
    filters = (rand(8, 256, 56, 56), rand(256, 256, 3, 3))
    yield "arithmetic", "a wide convolution", functional.conv2d, filters
    yield "cache misuse", "one field of each record", lambda x: x[:, 3] + 1, (rand(1 << 21, 32),)
    pairs = (torch.randint(1, 1 << 30, (1 << 19,)), torch.randint(1, 1 << 30, (1 << 19,)))
    yield "instruction issue", "scalar integer remainders", torch.remainder, pairs
    table = (rand(2 * LARGE), torch.randint(2 * LARGE, (1 << 21,)))
    yield "latency or occupancy", "look-ups in a large table", torch.take, table
    ones = (1 + rand(1 << 22) / 1e7,)
    yield "too little parallelism", "a running product of one row", lambda x: x.cumprod(0), ones
    yield "launch overhead", "80 steps on 4x4 elements", chained_updates, (rand(4, 4), rand(4, 4))
    heads = (rand(16, 16, 1024, 64),)
    yield "layout copies", "joining heads", lambda x: x.transpose(1, 2).reshape(16, 1024, -1), heads


def share_right(kernels: Iterator[Planted]) -> float:
    verdicts: list[bool] = []
    print("| Planted | Cause | Found |\n|---|---|---|")
    for cause, what, kernel, inputs in kernels:
        found = sunward.profile(kernel, *inputs).to_dict()
        verdicts.append(found["cause"] == cause)
        evidence = "" if verdicts[-1] else f" ({found['layers'][0]['evidence']})"
        print(f"| {what} | {cause} | {found['cause']}{evidence} |", flush=True)
    print(f"\n{sum(verdicts)} of {len(verdicts)} are right.\n")
    return sum(verdicts) / len(verdicts)


def main() -> None:
    shares = [share_right(kernels) for kernels in (planted(), held_out())]
    raise SystemExit(0 if min(shares) >= 0.9 else 1)


if __name__ == "__main__":
    main()
