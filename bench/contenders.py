"""Each runtime at its best settings, in a long-lived process of its own.

Run as a program, this is that process: it loads one model in one runtime and answers requests.
A runtime is imported only there, so that none pays for another's memory or threads.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from models import MODELS, Inputs, open_session

Call = Callable[[], Any]  # Runs the model once, and gives its outputs as a sequence.

TITLES = {
    "sunward": "Sunward",
    "onnxruntime": "ONNX Runtime",
    "fused": "The same, optimised for transformers",
    "openvino": "OpenVINO",
    "compile": "torch.compile",
    "eager": "PyTorch eager",
}
NEED_PYTORCH_MODEL = {"compile", "eager"}
PACKAGES = {"compile": "torch", "eager": "torch", "fused": "onnxruntime"}  # Else its own name.

# By default glibc hands large blocks back to the kernel, and each call pays for page faults again.
RETAINED_HEAP = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"
SAMPLE_SECONDS = 0.15
SAMPLE_CALLS = 3


@dataclass(frozen=True)
class Job:
    name: str
    onnx: str
    folder: str  # Scratch space, with inputs.npz and Sunward's artifact.
    threads: int

    @property
    def inputs_file(self) -> Path:
        return Path(self.folder) / "inputs.npz"

    @property
    def artifact(self) -> Path:
        return Path(self.folder) / "artifact"

    def outputs_file(self, contender: str) -> Path:
        return Path(self.folder) / f"{contender}.npz"


def _sunward(job: Job, inputs: Inputs) -> Call:
    import sunward

    fast = sunward.load(job.artifact)

    def call() -> Any:
        outputs = fast(**inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return call


def _onnxruntime(job: Job, inputs: Inputs) -> Call:
    session = open_session(Path(job.onnx), job.threads)
    return lambda: session.run(None, inputs)


def _onnxruntime_fused(job: Job, inputs: Inputs) -> Call:
    from onnxruntime.transformers.optimizer import optimize_model

    fused = Path(job.folder) / "fused.onnx"
    optimize_model(job.onnx, MODELS[job.name].transformer).save_model_to_file(str(fused))
    return _onnxruntime(replace(job, onnx=str(fused)), inputs)


def _openvino(job: Job, inputs: Inputs) -> Call:
    # Without this module, importing OpenVINO sends no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(job.onnx)
    model.reshape({name: openvino.PartialShape(list(x.shape)) for name, x in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bf16 or fp16 where the CPU has them.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def _pytorch(job: Job, inputs: Inputs, transform: Callable[[Any], Any] = lambda m: m) -> Call:
    import torch

    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    model = MODELS[job.name]
    images = torch.channels_last if model.channels_last else torch.contiguous_format
    module = transform(model.make_module().to(memory_format=images))

    def tensor(array: Any) -> Any:
        layout = images if array.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(array).contiguous(memory_format=layout)

    return lambda: (module(*map(tensor, inputs.values())).numpy(),)


def _torch_compile(job: Job, inputs: Inputs) -> Call:
    import torch
    from torch._inductor import metrics

    call = _pytorch(job, inputs, lambda module: torch.compile(module, dynamic=False))
    call()
    if metrics.generated_kernel_count > 0 and metrics.generated_cpp_vec_kernel_count == 0:
        raise SystemExit("torch.compile fell back to scalar code, which would be no fair race")
    return call


LOADERS: dict[str, Callable[[Job, Inputs], Call]] = {
    "sunward": _sunward,
    "onnxruntime": _onnxruntime,
    "fused": _onnxruntime_fused,
    "openvino": _openvino,
    "compile": _torch_compile,
    "eager": _pytorch,
}


def sample(call: Call) -> float:
    """The median time of a short run of calls, after one that wakes the threads and the caches."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + SAMPLE_SECONDS
    while len(times) < SAMPLE_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _peak_bytes() -> float:
    # getrusage would count the peak of the process that started this one.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def _serve(name: str, job: Job) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a runtime prints must not pass for a reply.
    call = LOADERS[name](job, dict(np.load(job.inputs_file)))

    def save() -> float:
        np.savez(job.outputs_file(name), *call())
        return 0

    handlers = {"save": save, "sample": lambda: sample(call), "peak": _peak_bytes}
    for request in sys.stdin:
        print(handlers[request.strip()](), file=replies)


class Contender:
    """The racing side's handle on such a process."""

    def __init__(self, name: str, job: Job, process: subprocess.Popen[str]) -> None:
        self._name = name
        self._job = job
        self._process = process

    def outputs(self) -> list[Any]:
        self._ask("save")
        with np.load(self._job.outputs_file(self._name)) as saved:
            return list(saved.values())

    def seconds_per_call(self) -> float:
        return self._ask("sample")

    def peak_bytes(self) -> float:
        return self._ask("peak")

    def _ask(self, request: str) -> float:
        assert self._process.stdin and self._process.stdout
        print(request, file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return float(reply)
        raise SystemExit(f"{TITLES[self._name]} failed on {self._job.name}")


@contextmanager
def start(name: str, job: Job, *, retain_heap: bool = True) -> Iterator[Contender]:
    environment = os.environ | {
        "OMP_NUM_THREADS": str(job.threads),
        "GLIBC_TUNABLES": RETAINED_HEAP if retain_heap else "",
        # Kernels from a cache would not be counted as vectorised.
        "TORCHINDUCTOR_CACHE_DIR": str(Path(job.folder) / "inductor"),
        "TORCHINDUCTOR_FREEZING": "1",
    }
    command = [sys.executable, __file__, name, json.dumps(asdict(job))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield Contender(name, job, process)


if __name__ == "__main__":
    _serve(sys.argv[1], Job(**json.loads(sys.argv[2])))
