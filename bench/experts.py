"""Races the layer of experts against transformers', and checks the planner and replication."""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import transformers

import sunward.experts
from placements import eplb_heaviest, heaviest, optimal_heaviest, skewed_tokens
from replication_model import Costs, gains, h100_costs
from turns import interleaved, speed

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PEERS = "eager", "grouped_mm", "batched_mm"


def real_calls(dtype: Any) -> list[tuple[Any, list[Any]]]:
    """Four of Granite's layers, each with its input, choices and shares for 512 tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(GRANITE)(topics["execmodel"]).input_ids[:512]
    calls: list[tuple[Any, list[Any]]] = []
    for block in model.model.layers[3::6]:
        block.block_sparse_moe.experts.register_forward_pre_hook(lambda *call: calls.append(call))
    with torch.no_grad():
        model(torch.tensor([ids]))
    return [(layer.to(dtype), [x.to(dtype), c, s.to(dtype)]) for layer, (x, c, s) in calls]


def run_layer(layer: Any, x: Any, chosen: Any, shares: Any, trains: bool) -> list[Any]:
    with torch.set_grad_enabled(trains):
        x, shares = (one.detach().requires_grad_(trains) for one in (x, shares))
        y = layer(x, chosen, shares)
        inputs = x, shares, *layer.parameters()
        return [y, *(torch.autograd.grad(y, inputs, x.detach()) if trains else ())]


def race_layers(dtype: Any, rounds: int) -> None:
    calls = real_calls(dtype)

    def run(name: str, spans: list[slice], trains: bool, layers: int = 4) -> list[Any]:
        calls[0][0].config._experts_implementation = name
        for span in spans:
            for layer, inputs in calls[:layers]:
                x, chosen, shares = (one[span] for one in inputs)
                results = run_layer(layer, x, chosen, shares, trains)
        return results

    pairs = zip(*(run(name, [slice(512)], True, 1) for name in ("sunward", "eager")), strict=True)
    errors = [((a.double() - b).norm() / b.double().norm()).item() for a, b in pairs]
    print(
        "relative differences from eager, of y and four gradients:", *(f"{e:.1e}" for e in errors)
    )
    for case, spans, trains in [
        ("decoding 1", [slice(at, at + 1) for at in range(100, 108)], False),
        ("decoding 16", [slice(at, 512, 32) for at in range(2)], False),
        ("prefill 512", [slice(512)], False),
        ("training 512", [slice(512)], True),
    ]:
        # batched_mm copies an expert for every choice, which only one token can afford.
        peers = PEERS if case == "decoding 1" else PEERS[:2]
        times = interleaved(
            {own: partial(run, own, spans, trains) for own in ("sunward", *peers)}, rounds
        )
        each = 1e3 * statistics.median(times["sunward"]) / len(spans) / len(calls)
        ratios = (f"{speed(times['sunward'], times[peer]):.2f}x {peer}" for peer in peers)
        print(f"{case}: a measured {each:.2f} ms a layer;", ", ".join(ratios), flush=True)


def check_planner() -> None:
    random = np.random.default_rng(0)
    for experts in 64, 128, 256:
        over_optimum, over_eplb, seconds = [], [], []
        for skew in np.linspace(0.3, 1.5, 8):
            tokens = skewed_tokens(random, experts, 65536, skew)
            plan = partial(sunward.experts.plan, tokens)
            seconds.append(min(timeit.repeat(plan, number=200, repeat=3)) / 200)
            ours = heaviest(plan().tokens)
            over_optimum.append(ours / optimal_heaviest(tokens, 8, 2, 128))
            over_eplb.append(ours / eplb_heaviest(tokens, 8, 2))
        print(
            f"{experts} experts: {statistics.mean(over_optimum):.4f} of the optimum "
            f"(at most {max(over_optimum):.4f}), "
            f"{statistics.mean(over_eplb):.4f} of EPLB's (at most {max(over_eplb):.4f}); "
            f"a measured {1e6 * max(seconds):.0f} us at most",
            flush=True,
        )


def granite_layer(replicas: int | None) -> Any:
    """With no replicas given, it is not distributed."""
    from transformers.models.granitemoe.modeling_granitemoe import GraniteMoeExperts

    config = transformers.AutoConfig.from_pretrained(GRANITE)
    config._experts_implementation = "sunward"
    layer = GraniteMoeExperts(config)
    torch.manual_seed(0)
    for weights in layer.parameters():
        torch.nn.init.normal_(weights, std=0.02)
    return layer if replicas is None else sunward.experts.distribute(layer, replicas=replicas)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """From when all ranks are ready until all have done."""
    dist.barrier()
    start, result = time.perf_counter(), call()
    dist.barrier()
    return time.perf_counter() - start, result


def pass_times(layer: Any, x: Any, chosen: Any, shares: Any) -> tuple[float, float]:
    """Forward and backward."""
    inputs = [one.detach().requires_grad_() for one in (x, shares)]
    forward, y = timed(partial(layer, inputs[0], chosen, inputs[1]))
    return forward, timed(partial(torch.autograd.grad, y, [*inputs, *layer.parameters()], x))[0]


def least_of(rounds: int, call: Callable[[], Any]) -> float:
    return min(timed(call)[0] for _ in range(rounds))


def measured_costs(rank: int) -> Costs:
    """From the parts alone: an undistributed layer with even routing, and bare messages."""
    layer, weights = granite_layer(None), torch.zeros(3 * 1024 * 512)
    times = []
    for tokens in 64, 256:
        chosen = torch.arange(4 * tokens * 8).view(-1, 8) % 32
        inputs = torch.randn(len(chosen), 1024), chosen, torch.rand(chosen.shape)
        times.append(np.median([pass_times(layer, *inputs) for _ in range(5)], 0) / 32)

    def line(way: int) -> Callable[[int], float]:
        return lambda tokens: times[0][way] + (tokens - 64) * (times[1] - times[0])[way] / 192

    rows, room, order = torch.zeros(4096, 1024), torch.zeros(4096, 1024), torch.randperm(4096)
    exchange = least_of(5, lambda: dist.all_to_all_single(room, rows[order]))
    copy = least_of(9, partial(dist.recv if rank else dist.send, weights, 1 - rank))
    add = least_of(5, partial(weights.add_, weights.clone()))
    return Costs(line(0), line(1), exchange / 4096, copy, add, 0, copies_take_the_engine=True)


@contextmanager
def timing_waits() -> Iterator[list[float]]:
    """Notes how long each wait for a message takes."""
    waits: list[float] = []

    def noting(start: Any, *args: Any, **options: Any) -> Any:
        work = start(*args, **options)
        return SimpleNamespace(wait=lambda: waits.append(timeit.timeit(work.wait, number=1)))

    with mock.patch.multiple(
        dist, isend=partial(noting, dist.isend), irecv=partial(noting, dist.irecv)
    ):
        yield waits


def hidden_share(layer: Any, inputs: tuple[Any, ...], costs: Costs) -> float:
    """Of the time that the copies take alone, the share that neither rank waits for."""
    with timing_waits() as waits:
        pass_times(layer, *inputs)
    waited = torch.tensor(sum(waits))
    dist.all_reduce(waited, dist.ReduceOp.MAX)
    copies = 2 * len(layer.sunward_spread.last_placement.replicas())
    return 1 - float(waited) / (copies * costs.copy)


def routing_with(share: int) -> Any:
    """Rank 0's experts take `share` of each token's eight choices, and the first four most."""
    if share == 4:
        return torch.rand(512, 32).topk(8).indices
    scores = torch.rand(512, 32) + (torch.arange(32) < 4)
    return torch.cat([scores[:, :16].topk(share)[1], 16 + scores[:, 16:].topk(8 - share)[1]], 1)


def replication_rank(rank: int, store: str, rounds: int) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("sunward", f"file://{store}", rank=rank, world_size=2)
    lending, fixed, costs = granite_layer(2), granite_layer(0), measured_costs(rank)
    torch.manual_seed(rank)
    for share in 6, 5, 4:
        inputs = torch.randn(512, 1024), routing_with(share), torch.rand(512, 8)
        is_equal = torch.equal(lending(*inputs), fixed(*inputs))
        times = np.array(
            [[pass_times(own, *inputs) for own in (fixed, lending)] for _ in range(rounds)]
        )
        counts = torch.bincount(inputs[1].view(-1), minlength=32)
        dist.all_reduce(counts)
        measured, modelled = np.median(times[:, 0] / times[:, 1], 0), gains(counts, 2, 16, costs)
        line = f"{share}/8 on rank 0: equal bits: {is_equal}; forward and backward gain a measured "
        line += "{:.2f}x and {:.2f}x, and a modelled {:.2f}x and {:.2f}x".format(
            *measured, *modelled
        )
        if lending.sunward_spread.last_placement.replicas():
            hidden = statistics.median(hidden_share(lending, inputs, costs) for _ in range(3))
            line += f"; {hidden:.0%} of the copies' time is hidden"
        if rank == 0:
            print(line, flush=True)
    dist.destroy_process_group()


def granite_routing() -> list[list[int]]:
    """Each layer's counts, for eight texts of 512 tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        GRANITE, dtype=torch.bfloat16, experts_implementation="sunward"
    )
    tokenize = transformers.AutoTokenizer.from_pretrained(GRANITE)
    texts = sorted(topics.values(), key=len)[-8:]
    counts: list[list[int]] = []
    for block in model.model.layers:
        block.block_sparse_moe.experts.register_forward_pre_hook(
            lambda _, given: counts.append(torch.bincount(given[1].view(-1), minlength=32).tolist())
        )
    with torch.no_grad():
        model.model(torch.tensor([tokenize(text).input_ids[:512] for text in texts]))
    return counts


def model_eight_gpus() -> None:
    random, real = np.random.default_rng(0), granite_routing()
    cases = {
        "Granite 1B, 512 tokens a rank as recorded": (1024, 512, real),
        "Granite 1B, those counts for 8,192": (1024, 512, [[16 * n for n in own] for own in real]),
    }
    for name, width, inner, experts in (
        ("Qwen3-30B", 2048, 768, 128),
        ("DeepSeek-V3", 7168, 2048, 256),
    ):
        for skew in 0.5, 1:
            layers = [skewed_tokens(random, experts, 8 * 8192 * 8, skew) for _ in range(24)]
            cases[f"{name}, 8,192 tokens a rank, skew {skew}"] = width, inner, layers
    for name, (width, inner, layers) in cases.items():
        each = [gains(counts, 8, 64, h100_costs(width, inner)) for counts in layers]
        loads = [8 * heaviest(sunward.experts.plan(own, 8, 0).tokens) / sum(own) for own in layers]
        forward, backward = np.exp(np.log(each).mean(0))
        print(
            f"{name}: the heaviest rank has {np.mean(loads):.2f}x the mean; "
            f"a modelled {forward:.2f}x forward and {backward:.2f}x backward"
        )


def race_decoding(dtype: Any, rounds: int) -> None:
    """The whole model, where PyTorch's other operators come between the layers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=dtype)
    ids = transformers.AutoTokenizer.from_pretrained(GRANITE)("Rivers", return_tensors="pt")

    torch.set_grad_enabled(False)

    def decode(name: str) -> None:
        model.config._experts_implementation = name
        cache = transformers.DynamicCache(config=model.config)
        for _ in range(8):
            model(ids.input_ids[:, :1], past_key_values=cache)

    times = interleaved({own: partial(decode, own) for own in ("sunward", *PEERS[:2])}, rounds)
    ratios = (f"{speed(times['sunward'], times[peer]):.2f}x {peer}" for peer in PEERS[:2])
    print("the whole model decodes at a measured", ", ".join(ratios))


def race_served_ranks(rounds: int) -> None:
    options: dict[str, Any] = {"precision": "int8", "ranks": 2, "context": 1024, "drafts": False}
    models = {own: sunward.LLM(GRANITE, experts=own, **options) for own in ("whole", "divided")}
    ids = transformers.AutoTokenizer.from_pretrained(GRANITE)(topics["specialnames"]).input_ids
    # No prompt comes twice to one model, whose cache would know it.
    starts = {own: itertools.count(0, 37) for own in models}

    def generate(name: str, prompt: int, answer: int) -> None:
        start = next(starts[name])
        models[name].generate([ids[start : start + prompt]], answer, ignore_eos=True)

    for case, *sizes in ("prefill 512", 512, 1), ("decoding 32", 1, 32):
        before = models["whole"].figures()["lent_experts_total"]
        times = interleaved({own: partial(generate, own, *sizes) for own in models}, rounds)
        lent = (models["whole"].figures()["lent_experts_total"] - before) / (rounds + 1)
        gain = speed(times["whole"], times["divided"])
        print(f"{case}: whole experts run at a measured {gain:.2f}x divided ones; {lent:.0f} lent")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", choices=["layer", "decoding", "planner", "replication", "gpus", "serve"]
    )
    parser.add_argument("--type", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if "MALLOC_MMAP_MAX_" not in os.environ:  # No contender may pay for fresh pages in every call.
        heap = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}
        os.execve(sys.executable, sys.orig_argv, os.environ | heap)
    if options.part == "layer":
        race_layers(getattr(torch, options.type), options.rounds)
    elif options.part == "decoding":
        race_decoding(getattr(torch, options.type), options.rounds)
    elif options.part == "gpus":
        model_eight_gpus()
    elif options.part == "serve":
        race_served_ranks(options.rounds)
    elif options.part == "planner":
        check_planner()
    else:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(
                replication_rank, (f"{folder}/store", options.rounds), nprocs=2
            )


if __name__ == "__main__":
    main()
