"""Races a training step under torch.compile(backend="sunward") against eager mode and Inductor.

A step is the forward pass, the loss, the backward pass and an update by SGD.
"""

import argparse
import copy
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
import transformers

from sunward import _heap
from turns import interleaved, speed

Loss = Callable[[Any], Any]  # Of a model, on one batch.


def llama(batch: int, length: int) -> tuple[Any, Loss]:
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        use_cache=False,
    )
    ids = torch.randint(config.vocab_size, (batch, length))
    return transformers.LlamaForCausalLM(config), lambda model: model(ids, labels=ids).loss


def resnet(batch: int, side: int) -> tuple[Any, Loss]:
    images, labels = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))
    loss = torch.nn.functional.cross_entropy
    return torchvision.models.resnet18(), lambda model: loss(model(images), labels)


MODELS = {"llama": (llama, 4, 256), "resnet": (resnet, 8, 224)}


def backward(run: Any, loss: Loss, *, autocast: bool) -> None:
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        value = loss(run)
    value.backward()


def step(differentiate: Callable[[], None], optimizer: Any) -> None:
    optimizer.zero_grad()
    differentiate()
    optimizer.step()


def gradient_error(model: Any, exact: Any) -> float:
    """The largest for any parameter, as a share of its gradient's norm."""
    pairs = zip(model.parameters(), exact.parameters(), strict=True)
    return max(float((own.grad - true.grad).norm() / true.grad.norm()) for own, true in pairs)


def in_fp64(model: Any, loss: Loss) -> Any:
    exact = copy.deepcopy(model).double()
    loss(lambda x, **named: exact(x.double() if x.is_floating_point() else x, **named)).backward()
    return exact


def race(model: Any, loss: Loss, options: argparse.Namespace) -> None:
    exact = in_fp64(model, loss) if options.errors else None
    steps = {}
    for name in ("sunward", *options.peers):
        own = copy.deepcopy(model)
        run = own if name == "eager" else torch.compile(own, backend=name, dynamic=options.dynamic)
        differentiate = partial(backward, run, loss, autocast=options.autocast)
        start = time.perf_counter()
        differentiate()
        error = f", error of the gradients {gradient_error(own, exact):.1e}" if exact else ""
        print(f"{name}: first step {time.perf_counter() - start:.1f} s{error}", flush=True)
        steps[name] = partial(step, differentiate, torch.optim.SGD(own.parameters(), lr=1e-3))
    seconds = interleaved(steps, options.rounds)
    for name, own in seconds.items():
        ratio = speed(seconds["sunward"], own)
        print(f"{name}: {1e3 * statistics.median(own):.1f} ms, Sunward's speed {ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--size", type=int, help="the tokens of a sequence, or an image's side")
    parser.add_argument("--peers", nargs="*", default=["eager", "inductor"])
    parser.add_argument("--autocast", action="store_true", help="to bf16")
    parser.add_argument("--dynamic", action="store_true", help="compile for symbolic sizes")
    parser.add_argument("--errors", action="store_true", help="compare the gradients with fp64's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    warnings.filterwarnings("error", "Sunward leaves")
    _heap.retain()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    make, batch, size = MODELS[options.model]
    race(*make(options.batch or batch, options.size or size), options)


if __name__ == "__main__":
    main()
