"""Measures inference under torch.compile(backend="sunward"), with nothing cached.

lengths    an encoder at lengths that it has not seen, against eager
generate   the time to a language model's second token, and its speed against eager
calls      a call of a tiny model, against eager and against Dynamo alone
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import nn

import sunward
from turns import best_of, interleaved, speed

PROMPTS = [
    "What is the capital of France?",
    "Write a short story about a lighthouse keeper who finds a message in a bottle.",
    "Summarise this: " + "The tide rises twice a day because the Moon pulls on the sea. " * 12,
]


def graphs_so_far() -> int:
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def lengths(options: argparse.Namespace) -> None:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    fast = torch.compile(model, backend="sunward", dynamic=True, options={"frozen": options.frozen})
    print("| Tokens | First call | Later calls | Speed over eager |")
    for length in (20, 7, 61, 128, 509):
        ids = torch.randint(1000, 20000, (1, length))
        ours, first = timed(partial(fast, ids))
        torch.testing.assert_close(ours[0], model(ids)[0], rtol=1e-3, atol=1e-4)
        calls = {"ours": partial(fast, ids), "eager": partial(model, ids)}
        seconds = interleaved(calls, options.rounds)
        later, gain = statistics.median(seconds["ours"]), speed(*seconds.values())
        print(f"| {length} | {first * 1e3:.1f} ms | {later * 1e3:.1f} ms | {gain:.2f}x |")


def generate(options: argparse.Namespace) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=options.dtype)
    eager = model.forward
    fast = torch.compile(eager, backend="sunward", dynamic=options.dynamic or None)

    def tokens(forward: Any, prompt: Any, count: int) -> Any:
        model.forward = forward
        return model.generate(**prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False)

    chats = ([{"role": "user", "content": text}] for text in PROMPTS)
    encode = partial(tokenizer.apply_chat_template, add_generation_prompt=True, return_tensors="pt")
    prompts = list(map(encode, chats))
    print(f"The second token came after {timed(partial(tokens, fast, prompts[0], 2))[1]:.1f} s")
    graphs = graphs_so_far()
    print(f"| Prompt | Same tokens | First token | Over eager | {options.tokens} | Over eager |")
    for prompt in prompts:
        is_same = torch.equal(*(tokens(own, prompt, options.tokens) for own in (fast, eager)))
        row = [prompt["input_ids"].shape[1], is_same]
        for count in (1, options.tokens):
            calls = {"ours": partial(tokens, fast, prompt, count)}
            calls["eager"] = partial(tokens, eager, prompt, count)
            seconds = interleaved(calls, options.rounds)
            row += [f"{statistics.median(seconds['ours']) * 1e3:.0f} ms"]
            row += [f"{speed(*seconds.values()):.2f}x"]
        print("|", " | ".join(map(str, row)), "|")
    print(f"Graphs compiled after the second token: {graphs_so_far() - graphs}")


def calls(_: argparse.Namespace) -> None:
    repeats, x = 1000, torch.randn(1, 16)

    def many(function: Any) -> None:
        for _ in range(repeats):
            function(x)

    print("| Model | Eager | optimize | torch.compile | Dynamo alone | (microseconds)")
    layers = [nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4)]
    for name, model in {
        "ReLU": layers[1],
        "Linear": layers[0],
        "MLP": nn.Sequential(*layers),
    }.items():
        torch.compiler.reset()
        result = (model(x),)
        contenders = [
            model,
            sunward.optimize(model, x, budget=0),
            torch.compile(model, backend="sunward"),
            torch.compile(model, backend=lambda *_, result=result: lambda *_: result),
        ]
        seconds = best_of({str(i): partial(many, own) for i, own in enumerate(contenders)}, 30)
        print(f"| {name} |", *(f"{own / repeats * 1e6:.1f} |" for own in seconds.values()))


def main() -> None:
    parts = {part.__name__: part for part in (lengths, generate, calls)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frozen", action="store_true", help="for lengths: packs the weights")
    parser.add_argument("--dynamic", action="store_true", help="for generate: dynamic=True")
    parser.add_argument("--dtype", default="float32", help="for generate")
    parser.add_argument("--tokens", type=int, default=32, help="for generate")
    parser.add_argument("--busy", action="store_true", help="one thread, in processor time")
    options = parser.parse_args()
    if options.busy:  # On a machine that is shared with other work, the clock says little.
        torch.set_num_threads(1)
        time.perf_counter = lambda: time.process_time() + sum(os.times()[2:4])
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as home, torch.no_grad():
        os.environ["SUNWARD_HOME"] = home
        parts[options.part](options)


if __name__ == "__main__":
    main()
