"""Races the run-time systems on a GPU, for gpu_check.py. Each result is a line of JSON.

The models have well-known sizes and random weights, since the machine may have no network.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers

import sunward

Json = dict[str, Any]

HALF = torch.bfloat16
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
PROMPT_TOKENS, NEW_TOKENS, PREFILL_TOKENS = 128, 64, 2048


def seconds_of(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def race(timers: Mapping[str, Callable[[], float]], rounds: int) -> Json:
    """Each timer gives its own seconds. The first is ours, and two rounds warm up."""
    times = [{name: timer() for name, timer in timers.items()} for _ in range(rounds + 2)][2:]
    ours, *peers = timers
    return {
        "seconds": {name: statistics.median(own[name] for own in times) for name in timers},
        "speed_over": {p: statistics.median(own[p] / own[ours] for own in times) for p in peers},
    }


def race_experts() -> Iterator[Json]:
    """One layer of Qwen3-30B-A3B, against transformers' implementations."""
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    import sunward.experts  # noqa: F401

    config = transformers.Qwen3MoeConfig(hidden_size=2048, moe_intermediate_size=768)
    with torch.device("cuda"):
        layer = Qwen3MoeExperts(config).to(HALF)
    for weights in layer.parameters():
        torch.nn.init.normal_(weights, std=0.02)

    def run(name: str, x: Any, chosen: Any, shares: Any) -> list[Any]:
        config._experts_implementation = name
        with torch.set_grad_enabled(x.requires_grad):
            y = layer(x, chosen, shares)
            inputs = x, shares, *layer.parameters()
            return [y, *(torch.autograd.grad(y, inputs, x.detach()) if x.requires_grad else ())]

    for tokens, trains in (1, False), (64, False), (4096, False), (4096, True):
        x = torch.randn(tokens, config.hidden_size, device="cuda", dtype=HALF)
        popularity = torch.linspace(1, 0, config.num_experts, device="cuda")
        scores = torch.randn(tokens, config.num_experts, device="cuda") + popularity
        shares, chosen = scores.softmax(-1).to(HALF).topk(config.num_experts_per_tok)
        inputs = x.requires_grad_(trains), chosen, shares.requires_grad_(trains)
        # batched_mm copies an expert for every choice, which only few tokens can afford.
        names = "sunward", "grouped_mm", *["batched_mm"] * (tokens <= 64)
        calls = {name: partial(run, name, *inputs) for name in names}
        for ours, theirs in zip(calls["sunward"](), calls["grouped_mm"](), strict=True):
            assert (ours - theirs).float().norm() <= 2e-2 * theirs.float().norm()
        timers = {name: partial(seconds_of, call) for name, call in calls.items()}
        yield {"name": f"{'training' if trains else 'forward'} {tokens}"} | race(timers, 15)


def prompts_of(count: int, length: int) -> Any:
    return torch.randint(LLAMA_1B["vocab_size"], (count, length), device="cuda")


def graphed_step(model: Any, streams: int) -> Callable[[], Any]:
    """PyTorch at its best without a compiler: a static cache, and a step as one CUDA graph."""
    cache = transformers.StaticCache(model.config, max_cache_len=PROMPT_TOKENS + NEW_TOKENS)
    model(prompts_of(streams, PROMPT_TOKENS), past_key_values=cache)
    ids = prompts_of(streams, 1)

    def step() -> None:
        ids.copy_(model(ids, past_key_values=cache).logits.argmax(-1))

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()

    def replay() -> Any:
        graph.replay()
        return ids.tolist(), cache

    return replay


def step_seconds(llm: Any, streams: int) -> float:
    """A call that ends at its first token is taken off, since that is its prefill."""
    short, long = (
        seconds_of(
            partial(llm.generate, prompts_of(streams, PROMPT_TOKENS).tolist(), n, ignore_eos=True)
        )
        for n in (1, 1 + NEW_TOKENS)
    )
    return (long - short) / NEW_TOKENS


def race_serving() -> Iterator[Json]:
    """Llama 3.2 1B in bf16, against transformers."""
    config = transformers.LlamaConfig(
        **LLAMA_1B, tie_word_embeddings=True, max_position_embeddings=4096
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=HALF).eval()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model.save_pretrained(folder)
        start = time.perf_counter()
        llm = sunward.LLM(folder, target="cuda", precision="bf16", drafts=False)
        yield {"name": "first start", "seconds": time.perf_counter() - start}
        prompt = prompts_of(1, PROMPT_TOKENS)
        (ours,) = llm.generate(prompt.tolist(), 1)
        expected = model(prompt).logits[0, -1].float().log_softmax(-1)[ours.token_ids[0]]
        assert abs(ours.logprobs[0] - expected) < 0.1, (ours.logprobs, expected)
        prefills = {
            "sunward": lambda: llm.generate(prompts_of(1, PREFILL_TOKENS).tolist(), 1),
            "eager": lambda: model(prompts_of(1, PREFILL_TOKENS), logits_to_keep=1),
        }
        timers = {name: partial(seconds_of, call) for name, call in prefills.items()}
        yield {"name": f"prefill {PREFILL_TOKENS}"} | race(timers, 5)
        for streams in 1, 32:
            peer = partial(seconds_of, graphed_step(model, streams))
            timers = {"sunward": partial(step_seconds, llm, streams), "cuda_graph": peer}
            yield {"name": f"step of {streams}"} | race(timers, 3)


def race_checkpoints() -> Iterator[Json]:
    """A training step of 67M parameters under AdamW, with a snapshot and without."""
    from sunward.checkpoint import Checkpointer

    def training() -> tuple[Any, Any, Callable[[int], None]]:
        model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
        optimizer = torch.optim.AdamW(model.parameters())

        def train_step(_: int) -> None:
            with torch.autocast("cuda", HALF):
                loss = model(torch.randn(32768, 4096, device="cuda")).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return model, optimizer, train_step

    def step_of(train_step: Callable[[int], None], save: Callable[[], Any]) -> float:
        def eight_steps() -> None:
            for step in range(8):
                train_step(step)
                save()

        return seconds_of(eight_steps) / 8

    model, optimizer, train_step = training()
    with (
        tempfile.TemporaryDirectory() as folder,
        Checkpointer(folder, model, optimizer, window=4) as saver,
    ):
        saver.resume(train_step)
        timers = {
            "sunward": partial(step_of, train_step, saver.step),
            "unsaved": partial(step_of, training()[2], lambda: None),
        }
        yield {"name": "a window of 4"} | race(timers, 5)


SYSTEMS = {"experts": race_experts, "serving": race_serving, "checkpoints": race_checkpoints}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=SYSTEMS)
    torch.manual_seed(0)
    for result in SYSTEMS[parser.parse_args().system]():
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
