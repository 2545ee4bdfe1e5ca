"""The part of gpu_check.py that needs PyTorch. It prints each result as one line of JSON."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sunward
from gpu_work import Work, all_work

Json = dict[str, Any]

ROUNDS = 21
TUNING_SECONDS = 4


class Arena:
    """A rehearsal runs small sizes on OpenCL and the CPU, to try this script without a GPU."""

    def __init__(self, rehearse: bool) -> None:
        self.on_gpu = not rehearse
        self.device, self.target = ("cuda", "cuda") if self.on_gpu else ("cpu", "opencl")
        self.work = all_work(1 if self.on_gpu else 32)
        self.artifacts = Path(os.environ["GPU_CHECK_FOLDER"])
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32 for all.

    def prepare(self, work: Work) -> tuple[Any, list[Any]]:
        torch.manual_seed(0)
        model = work.make()
        if isinstance(model, torch.nn.Module):
            model = model.eval().to(self.device, work.dtype)
        return model, [torch.randn(s, dtype=work.dtype, device=self.device) for s in work.shapes]

    def captured(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """As one CUDA graph, so that no contender waits for Python between its kernels."""
        if not self.on_gpu:
            return call
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            call()
        return partial(graph.replay)

    def seconds(self, call: Callable[[], Any]) -> float:
        if not self.on_gpu:
            started = time.perf_counter()
            call()
            return time.perf_counter() - started
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # This empties L2, and keeps the GPU busy while Python makes the call.
        torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def untuned(arena: Arena, name: str, model: Any, inputs: list[Any]) -> Any:
    """`warm` saves it, so that the races wait for no compiler."""
    folder = arena.artifacts / name
    if not folder.exists():
        sunward.optimize(model, *inputs, target=arena.target, budget=0).save(folder)
    return sunward.load(folder)


def race(arena: Arena, name: str) -> Json:
    work = arena.work[name]
    model, inputs = arena.prepare(work)
    # The default schedules are always our own kernels, and tuning may choose cuBLASLt.
    ours = {"sunward": untuned(arena, name, model, inputs)}
    if work.is_tuned:
        ours["sunward_tuned"] = sunward.optimize(
            model, *inputs, target=arena.target, budget=TUNING_SECONDS
        )
    contenders = ours | {"eager": model, "compile": torch.compile(model)}
    calls = {name: partial(contender, *inputs) for name, contender in contenders.items()}
    expected = calls["eager"]().float()
    errors = {
        name: float((call().float() - expected).abs().max() / expected.abs().max())
        for name, call in calls.items()
    }
    if work.kind == "streaming":  # A copy that moves as many bytes.
        source = torch.zeros(
            (len(inputs) + 1) * inputs[0].nbytes // 2, dtype=torch.uint8, device=arena.device
        )
        calls["copy"] = partial(torch.empty_like(source).copy_, source)
    graphs = {name: arena.captured(call) for name, call in calls.items()}
    rounds = [
        {name: arena.seconds(call) for name, call in graphs.items()} for _ in range(ROUNDS + 3)
    ][3:]
    tolerance = 5e-2 if work.dtype == torch.bfloat16 else 1e-3
    verdict = {"status": "passed"}
    if not all(errors[name] <= tolerance for name in ours):
        verdict = {"status": "wrong", "message": f"the errors are {errors}"}
    return verdict | {
        "kind": work.kind,
        "errors": errors,
        "seconds": {name: statistics.median(r[name] for r in rounds) for name in calls},
        "speed_over": {
            own: {
                peer: statistics.median(r[peer] / r[own] for r in rounds)
                for peer in calls
                if peer not in ours
            }
            for own in ours
        },
        "kernels": {name: own.report["kernels"] for name, own in ours.items() if own.report},
    }


def warm(arena: Arena, name: str) -> None:
    model, inputs = arena.prepare(arena.work[name])
    torch.compile(model)(*inputs)
    untuned(arena, name, model, inputs)


def describe(arena: Arena) -> Json:
    return {
        "device": torch.cuda.get_device_name() if arena.on_gpu else "none: this was a rehearsal",
        "versions": {"sunward": sunward.__version__, "torch": torch.__version__},
        "names": list(arena.work),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["describe", "warm", "race"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rehearse", action="store_true", help=Arena.__doc__)
    options = parser.parse_intermixed_args()
    arena = Arena(options.rehearse)
    if arena.on_gpu and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU; run this on a machine with an NVIDIA driver")
    if options.action == "describe":
        print(json.dumps(describe(arena)))
    # An error ends the process, since a fault on a GPU spoils every later call there.
    for name in options.names:
        if options.action == "warm":
            warm(arena, name)
        else:
            print(json.dumps({"race": name, "result": race(arena, name)}), flush=True)


if __name__ == "__main__":
    main()
