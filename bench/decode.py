"""Times one token of a 135M-parameter decoder, beside the bandwidth of a sum over as many bytes.

The model has the shape of SmolLM2-135M, seeded weights and a cache of 256 tokens.
"""

import argparse
import json
import time
from collections.abc import Callable
from statistics import median
from typing import Any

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
    summed = sunward.optimize(lambda x: x.sum(1), filler, budget=0)
    for precision in options.precisions:
        ours, theirs = prompted(model), prompted(model)
        fast = sunward.optimize(model, **ours, budget=options.budget, precision=precision)
        assert fast.report is not None
        rounds = [
            {
                "sunward": turn(lambda: fast(**ours)),  # noqa: B023  (it is called at once)
                "eager": turn(lambda: model(**theirs)),  # noqa: B023
                "sum": min(turn(filler.sum), turn(lambda: summed(filler))),
            }
            for _ in range(ROUNDS)
        ]
        found = {
            "precision": precision,
            "seconds": median(times["sunward"] for times in rounds),
            "over_eager": median(times["eager"] / times["sunward"] for times in rounds),
            "bandwidth": median(filler.nbytes / times["sum"] for times in rounds),
            "over_fp32_bandwidth": median(times["sum"] / times["sunward"] for times in rounds),
            "precision_error": fast.report["precision_error"],
        }
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
