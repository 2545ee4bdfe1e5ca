"""Runs a PyTorch model under torch.profiler, as it is or compiled."""

import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from sunward import _heap
from sunward._record import median_seconds, time_whole
from sunward._trace.listing import Original

Run = Callable[[], object]


@contextmanager
def _retained_heap() -> Iterator[None]:
    _heap.retain()
    try:
        yield
    finally:
        _heap.release()


@contextmanager
def _on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _state_kept(model: Any, inputs: list[Any]) -> Iterator[None]:
    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    saved = [(tensor, tensor._version, tensor.clone()) for tensor in [*buffers, *inputs]]
    try:
        yield
    finally:
        for tensor, version, old in saved:
            if tensor._version != version or any(tensor is own for own in buffers):
                tensor.copy_(old)


def _profile(kinds: dict[str, int], run: Run, runs: range, file: Path, *, on_gpu: bool) -> None:
    """The kinds of run take turns, each under its name and on its number of threads."""
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * on_gpu
    with profile(activities=activities) as profiler:
        for number in runs:
            for name, threads in kinds.items():
                with _on_threads(threads), record_function(f"{name}#{number}"):
                    run()
    profiler.export_chrome_trace(str(file))


def _grow_heap(run: Run) -> None:
    """Aligned blocks are not reused at once, so it takes some runs until no new page is touched."""
    for _ in range(12):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        run()
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 16:
            return


def _dispatch_seconds() -> float:
    """Of the smallest operator, as the profiler sees it."""
    one = torch.ones(1)
    with profile(activities=[ProfilerActivity.CPU]):
        return median_seconds(partial(torch.add, one, one), 0.002)


def _compiled(model: Any) -> Any:
    # Without these, its kernels have no events, or none with their operators' names.
    options = {"cpp.enable_kernel_profile": True, "cpp.descriptive_names": "original_aten"}
    return torch.compile(model, dynamic=False, options=options)


def record(original: Original, runtime: str, threads: int, folder: Path) -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it logs every start and stop.
    model, args, kwargs, tensors = original
    on_gpu = any(tensor.is_cuda for tensor in tensors)
    function = _compiled(model) if runtime == "compile" else model

    def run() -> None:
        function(*args, **kwargs)
        if on_gpu:
            torch.cuda.synchronize()

    with torch.no_grad(), _on_threads(threads), _state_kept(model, tensors):
        runs = time_whole(run, folder)
        _profile({"ProfilerStep": threads}, run, runs, folder / "trace.json", on_gpu=on_gpu)
        if on_gpu:
            return
        (folder / "dispatch_seconds").write_text(repr(_dispatch_seconds()))
        # Compiled code is for one number of threads.
        alone = {"alone": 1} if threads > 1 and runtime == "eager" else {}
        with _retained_heap():
            _grow_heap(run)
            _profile(
                {"retained": threads, **alone}, run, runs, folder / "retained.json", on_gpu=False
            )
        if alone:
            (folder / "alone.json").symlink_to("retained.json")
