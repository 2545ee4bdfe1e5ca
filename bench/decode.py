"""Times one token of a 135M-parameter decoder, beside the bandwidth of a sum over as many bytes.

The model has the shape of SmolLM2-135M, seeded weights and a cache of 256 tokens.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import sunward

CACHED_TOKENS = 256
PROMPT_TOKENS = 128
ROUNDS = 15
CALLS_PER_TURN = 5
CONFIG = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    tie_word_embeddings=True,
)


def turn(call: Callable[[], Any]) -> float:
    time.sleep(0.1)  # The last contender's threads stop spinning.
    times = []
    for _ in range(CALLS_PER_TURN):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def prompted(model: Any) -> dict[str, Any]:
    """The arguments of a step after the prompt."""
    cache = StaticCache(CONFIG, max_cache_len=CACHED_TOKENS)
    tokens = torch.randint(CONFIG.vocab_size, (1, PROMPT_TOKENS + 1))
    model(tokens[:, :-1], past_key_values=cache)
    return {"input_ids": tokens[:, -1:].contiguous(), "past_key_values": cache}


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Without the cache among its outputs, which would be a copy."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **arguments: Any) -> Any:
        return self.model(**arguments).logits


def on_arrays(fast: sunward.Model) -> Callable[[], Any]:
    """A step of the saved artifact, which takes plain arrays and no cache object apart."""
    with tempfile.TemporaryDirectory() as folder:
        fast.save(folder)
        loaded = sunward.load(folder)
    arrays = [np.zeros([size or 1 for size in port.shape], port.dtype) for port in loaded.inputs]
    return partial(loaded, *arrays)


def race(model: Any, precision: str, budget: float, filler: Any) -> dict[str, Any]:
    arguments = prompted(model)
    fast = sunward.optimize(Logits(model), **arguments, budget=budget, precision=precision)
    assert fast.report is not None
    calls = {
        "artifact": on_arrays(fast),
        "with_cache_object": partial(fast, **arguments),
        "eager": partial(model, **prompted(model)),
        "torch_sum": filler.sum,
        "own_sum": partial(sunward.optimize(lambda x: x.sum(1), filler, budget=0), filler),
    }
    rounds = [{name: turn(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    sums = [min(times["torch_sum"], times["own_sum"]) for times in rounds]
    return {
        "precision": precision,
        "seconds": {name: median(times[name] for times in rounds) for name in calls},
        "bandwidth": filler.nbytes / median(sums),
        "sum_over_artifact": median(s / t["artifact"] for s, t in zip(sums, rounds, strict=True)),
        "precision_error": fast.report["precision_error"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["fp32", "bf16", "int8"])
    parser.add_argument("--budget", type=float, default=0)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = LlamaForCausalLM(CONFIG).eval()
    parameters = sum(weights.numel() for weights in model.parameters())
    filler = torch.rand(parameters // 4096, 4096)
    for precision in options.precisions:
        print(json.dumps(race(model, precision, options.budget, filler)), flush=True)


if __name__ == "__main__":
    main()
